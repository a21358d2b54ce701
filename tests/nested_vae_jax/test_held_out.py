"""The linear twin, and the read-out that held-out pairs fit."""

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestNeighbors

from fit_jax.data.dataset import Dataset, Input
from fit_jax.data.splits import Split
from nested_vae_jax import NestedVAE
from nested_vae_jax.methods import FAMILY
from nested_vae_jax.models.coder import PairProblem
from nested_vae_jax.models.denoising import shift_images
from nested_vae_jax.models.read_out import fit_read_out, read_out
from nested_vae_jax.pairs.held_out import HeldPairs, split_pairs
from nested_vae_jax.scores.probes import probed

RNG = np.random.default_rng(0)
SHARED = RNG.normal(size=(300, 4))
MIX = RNG.normal(size=(7, 12))
FIRST, SECOND = (
    np.c_[SHARED, 3 * RNG.normal(size=(300, 3))] @ MIX + shift + 0.05 * RNG.normal(size=(300, 12))
    for shift in (0, 5)
)
SMALL = {"hidden": (16,), "epochs": 10, "random_state": 0}


def dataset(x, groups, domains=None, train=None):
    rows = np.arange(len(x)) if train is None else np.flatnonzero(train)
    return Dataset({"x": Input(np.float32(x), "vector")}, Split(rows), None, groups, domains)


def neighbours(codes):
    return NearestNeighbors(n_neighbors=10).fit(codes).kneighbors()[1]


def partner_nearest(model):
    return np.mean(cdist(model.transform(FIRST[200:]), model.transform(SECOND[200:])).argmin(1) == range(100))


def test_held_out_scores_by_hand():
    held = HeldPairs(np.arange(4), np.array([[0, 1], [2, 3]]), ~np.eye(2, dtype=bool))
    codes = np.array([[0.0], [10], [2], [8]])  # The variance is 17, and that within pairs 2.
    assert held.scales(codes) == pytest.approx(np.sqrt(15 / 17 / (1 - (15 / 17) ** 2)))
    assert held.error(codes) == 0
    assert held.threshold(codes) == pytest.approx(5, abs=0.02)  # between the distances 2 and 8
    assert held.error(codes[[0, 1, 3, 2]]) == 1
    assert held.error(0 * codes) == 0.5


@hypothesis.given(st.integers(2, 60), st.integers(2, 30), st.integers(0, 9))
@hypothesis.settings(max_examples=25, deadline=None, derandomize=True)
def test_no_held_out_row_is_trained_on_unless_the_data_is_tiny(count, size, seed):
    groups, domains = np.repeat(np.arange(count), size), np.arange(count * size) % 2
    data = dataset(np.zeros((len(groups), 1)), groups, domains)
    rest, held, by_group = split_pairs(data, seed)
    first, second = held.rows[held.pairs]
    assert (groups[first] == groups[second]).all()
    assert (domains[first] != domains[second]).all()
    assert not np.isin(held.rows, rest.split.train).any() or (rest is data and len(groups) < 350)
    assert not by_group or not np.isin(groups[held.rows], groups[rest.split.train]).any()


def test_with_classes_as_groups_the_linear_twin_is_discriminant_analysis():
    groups = np.arange(1500) % 3
    x = np.c_[2 * np.eye(3)[groups] + RNG.normal(size=(1500, 3)), RNG.normal(size=(1500, 3))] @ MIX[:6, :6]
    ours = NestedVAE("linear", random_state=0).fit_transform(x, groups)
    theirs = LinearDiscriminantAnalysis().fit_transform(x, groups)
    assert ours.shape == (1500, 16)
    explained = 1 - np.linalg.lstsq(np.c_[ours[:, :2], np.ones(1500)], theirs)[1] / theirs.var(axis=0) / 1500
    assert (explained > 0.95).all()


@pytest.mark.parametrize("method", ["linear", "nested_vae_plus"])
@pytest.mark.filterwarnings("ignore:These have no effect")
def test_true_pairs_find_new_partners_and_their_threshold_holds(method, tmp_path):
    model = NestedVAE(method, **SMALL).fit_pairs(FIRST[:200], SECOND[:200])
    assert partner_nearest(model) > 0.97 > 0.3 > partner_nearest(NestedVAE("pca").fit_pairs(FIRST, SECOND))
    assert model.changed(FIRST[200:], SECOND[200:]).mean() < 0.05
    assert model.changed(FIRST[200:-1], SECOND[201:]).mean() > 0.95
    model.save(tmp_path / "m.npz")
    loaded = NestedVAE.load(tmp_path / "m.npz")
    np.testing.assert_array_equal(loaded.transform(FIRST), model.transform(FIRST))
    assert loaded.threshold_ == model.threshold_


def test_paired_frames_are_matched_by_index_and_by_column():
    first, second = (pd.DataFrame(x).add_prefix("c").rename(index="s{}".format) for x in (FIRST, SECOND))
    expected = NestedVAE("linear", random_state=0).fit_pairs(first, second).transform(first)
    found = NestedVAE("linear", random_state=0).fit_pairs(first, second.iloc[::-1, ::-1])
    np.testing.assert_allclose(found.transform(first), expected)
    with pytest.raises(ValueError, match="one shape"):
        NestedVAE("linear").fit_pairs(FIRST, SECOND[1:])
    with pytest.raises(ValueError, match="only one has"):
        NestedVAE("linear").fit_pairs(first, second.rename(columns={"c0": "d"}))


@pytest.mark.parametrize("seed", range(3))
def test_a_class_that_was_never_paired_stays_apart(seed):
    """The planted network puts the new class, 3, on top of class 0."""
    rng, groups, domains = np.random.default_rng(seed), np.arange(800) % 4, np.arange(800) // 400
    x = 3 * rng.normal(size=(4, 10))[groups] + 2 * domains[:, None] + rng.normal(size=(800, 10))
    network = np.c_[np.eye(3)[groups % 3], np.zeros((800, 13))] + 0.01 * rng.normal(size=(800, 16))
    data = dataset(x / 4, groups, domains, groups < 3)
    weights = fit_read_out(network.__getitem__, network.__getitem__, data, split_pairs(data, 0), 0, True)
    codes = read_out(weights, network.__getitem__, data.values[0], np.arange(800))
    nearest = neighbours(codes)
    assert np.mean(groups[nearest][groups == 3] == 3) > 0.95
    assert np.mean(groups[neighbours(network)][groups == 3] == 3) < 0.6


def test_the_twin_of_a_narrow_table_leaves_out_the_direction_of_the_domain():
    rng, groups, domains = np.random.default_rng(0), np.arange(600) % 3, np.arange(600) // 300
    x = np.c_[4 * np.eye(3)[groups], 8 * domains] + rng.normal(size=(600, 4))
    codes = NestedVAE("linear", random_state=0).fit(x, groups, domains=domains).transform(x)
    assert np.mean(probed(codes, domains, 0) == domains) < 0.6
    assert np.mean(probed(codes, groups, 0) == groups) > 0.95


def test_a_twin_that_would_give_the_domain_away_is_left_out():
    """The domain turns each class another way, which no linear map undoes."""
    groups, domains = np.arange(1200) % 4, np.arange(1200) // 600
    x = 9 * np.eye(4)[groups] + (2 * domains - 1)[:, None] * np.eye(4)[(groups + 1) % 4]
    network = np.eye(4)[groups] + 0.01 * RNG.normal(size=(1200, 4))
    data = dataset((x + 0.1 * RNG.normal(size=x.shape)) / 4, groups, domains)
    assert "twin" not in fit_read_out(
        network.__getitem__, network.__getitem__, data, split_pairs(data, 0), 0, True
    )


def test_only_images_in_small_groups_are_shifted_and_the_two_recipes_share_no_program():
    small, large = (
        FAMILY.create("contrastive", {}, PairProblem((24, 24), "bernoulli", n, 5000)) for n in (5, 4)
    )
    assert (small.recipe()["shift"], large.recipe()["shift"]) == (2, 0)
    assert small.program_key() != large.program_key()


def test_images_are_shifted_each_its_own_way_and_no_further_than_asked():
    images = np.zeros((200, 9, 9, 3), np.float32)
    images[:, 4, 4] = 1
    moved = np.argwhere(np.asarray(shift_images(jax.random.key(0), images, 2))[..., 0])
    assert moved[:, 0].tolist() == list(range(200))
    assert set(map(tuple, moved[:, 1:] - 4)) == {(a, b) for a in range(-2, 3) for b in range(-2, 3)}


def test_the_threshold_suits_new_groups_although_the_components_fit_the_known_ones_better():
    rng, person = np.random.default_rng(0), np.arange(600) // 5
    x = rng.normal(size=(120, 300))[person] + 0.7 * rng.normal(size=(600, 300))
    model = NestedVAE("linear", random_state=0).fit(x[:150], person[:150])
    assert model.score(x[150:], person[150:]) > 0.85
