"""`correct` and `keep`, against planted effects."""

import anndata
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import NearestNeighbors

from nested_vae_jax import NestedVAE
from nested_vae_jax.domains import shrinkage
from nested_vae_jax.scores.probes import mixing, neighbours_kept

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names", "ignore:Some domains")

RNG = np.random.default_rng(0)
SITE = np.arange(600) % 3
NAMES = np.array(["north", "south", "west"])[SITE]
UNITS = 10.0 ** RNG.integers(-1, 3, 20)
SHIFTS, NOISE = RNG.normal(size=(3, 20)), RNG.normal(size=(600, 20))
SHIFTS -= SHIFTS.mean(axis=0)
KIND = np.where(RNG.random(600) < 0.6, SITE, RNG.integers(4, size=600))  # Each site has its own mix.
CLEAN = 2 * RNG.normal(size=(4, 20))[KIND] + NOISE
X = 50 + UNITS * (CLEAN + SHIFTS[SITE])


def fitted(x, domains=SITE, keep=None, **params):
    return NestedVAE(random_state=0, **params).fit(x, domains=domains, keep=keep)


def rms(x):
    return np.sqrt(np.mean(np.square(x)))


@pytest.fixture(scope="module")
def model():
    return fitted(pd.DataFrame(X[:450]).add_prefix("g"), NAMES[:450])


def test_offsets_by_hand_compare_domains_within_clusters():
    """The clusters lie at 0 and 10. The second domain is 2 higher, and has more of the second cluster."""
    counts, means = np.array([[300.0, 100], [100, 300]]), np.array([[0.0, 10], [2, 12]])
    sums = (counts * means)[..., None]
    found = shrinkage.overall_offsets(counts, sums.sum(axis=1), sums.sum(axis=0), np.ones(1), np.zeros(2))
    np.testing.assert_allclose(found, [[-1], [1]], atol=1e-3)
    local = shrinkage.local_offsets(counts, counts, means[..., None] - found[:, None], np.ones(1), 1, 0)
    np.testing.assert_allclose(local, 0, atol=1e-3)


def test_new_rows_lose_the_shift_and_keep_their_units_and_their_sites_mix_of_kinds(model):
    assert (model.code_source_, model.domains_, model.history_) == ("linear", ["north", "south", "west"], {})
    for domains in NAMES[450:], None:
        assert rms((model.correct(X[450:], domains=domains) - 50) / UNITS - CLEAN[450:]) < 0.2
    centred = X - pd.DataFrame(X).groupby(SITE).transform("mean").to_numpy()
    assert rms(centred / UNITS - (CLEAN - CLEAN.mean(axis=0))) > 0.7


def test_an_offset_that_varies_with_the_kind_goes_too():
    kind = np.arange(600) // 3 % 4
    clean = 3 * np.random.default_rng(1).normal(size=(4, 20))[kind] + NOISE
    x = clean + SHIFTS[SITE] * np.array([0.5, 1, 1.5, 2])[kind, None]
    found = fitted(x).correct(x, domains=SITE)
    assert rms(found - clean) < 0.25 < 0.4 < rms(x - 1.25 * SHIFTS[SITE] - clean)


def test_without_an_effect_hardly_anything_changes():
    assert rms(fitted(CLEAN).correct(CLEAN, domains=SITE) - CLEAN) < 0.1


@hypothesis.given(st.lists(st.integers(0, 599), min_size=1, max_size=9))
@hypothesis.settings(max_examples=10, deadline=None, derandomize=True)
def test_a_rows_results_do_not_depend_on_the_other_rows(model, rows):
    for method in model.transform, model.correct, model.novelty:
        np.testing.assert_allclose(method(X[rows]), method(X)[rows], rtol=1e-4, atol=1e-4)


def test_each_container_comes_back_as_it_was_given(model):
    expected = model.correct(X, domains=NAMES)
    table = pd.DataFrame(X, index=np.arange(600) + 7).add_prefix("g").assign(note="a").iloc[:, ::-1]
    found = model.correct(table, domains=pd.Series(NAMES, table.index)[::-1])
    pd.testing.assert_frame_equal(found, table.assign(**{f"g{j}": expected[:, j] for j in range(20)}))
    frame = model.correct(pl.DataFrame({name: list(cells) for name, cells in table.items()}), domains=NAMES)
    assert frame.columns == list(table)
    np.testing.assert_allclose(frame["g3"], expected[:, 3])
    np.testing.assert_allclose(model.correct(sparse.csr_matrix(X), domains=NAMES).toarray(), expected)
    cells = anndata.AnnData(X[:, ::-1].copy(), {"site": NAMES}, pd.DataFrame(index=table.columns[1:]))
    np.testing.assert_allclose(model.correct(cells, domains="site").X, expected[:, ::-1])
    np.testing.assert_array_equal(cells.X, X[:, ::-1])


def test_gaps_and_categories_stay_and_the_numbers_beside_them_are_corrected():
    gaps = np.random.default_rng(1).random((600, 20)) < 0.1
    table = pd.DataFrame(NOISE + 2 * SHIFTS[SITE]).mask(gaps).assign(hand=np.where(NOISE[:, 0] > 0, "l", "r"))
    found = fitted(table := table.rename(columns=str)).correct(table, domains=SITE)
    pd.testing.assert_series_equal(found.pop("hand"), table["hand"])
    np.testing.assert_array_equal(found.isna(), gaps)
    assert rms(found.groupby(SITE).mean() - found.mean()) < 0.05


def test_an_unevenly_spread_covariate_survives_and_the_scale_goes():
    rng = np.random.default_rng(2)
    age, slope = 30 + 15 * SITE + rng.normal(0, 8, 600), rng.normal(0, 0.1, 20)
    x = np.outer(age, slope) + SHIFTS[SITE] + np.array([0.5, 1, 2])[SITE, None] * NOISE
    errors = {}
    for name, keep in {"lost": None, "kept": pd.DataFrame({"age": age, "sex": KIND % 2 > 0})}.items():
        found = fitted(x, keep=keep).correct(x, domains=SITE)
        errors[name] = rms(LinearRegression().fit(age[:, None], found).coef_.ravel() - slope) / rms(slope)
    assert errors["kept"] < 0.15 < 0.5 < errors["lost"]
    spreads = pd.DataFrame(found - np.outer(age, slope)).groupby(SITE).std().mean(axis=1)
    assert spreads.max() / spreads.min() < 1.15


def test_a_condition_of_whole_domains_is_kept_by_correcting_among_those_that_share_it():
    rng, sample = np.random.default_rng(3), np.arange(600) % 4
    ill, kind, effect = sample // 2, rng.integers(3, size=600), rng.normal(size=20)
    x = 2 * rng.normal(size=(3, 20))[kind] + np.outer(ill, effect) + NOISE
    x += np.kron(rng.normal(size=(2, 20)), [[1], [-1]])[sample]
    for keep in np.array(["well", "ill"])[ill], ill * 1.0:
        own = fitted(x, sample, keep)
        codes, found = own.transform(x, domains=sample), own.correct(x, domains=sample)
        assert np.mean(ill[NearestNeighbors(n_neighbors=15).fit(codes).kneighbors()[1]] == ill[:, None]) > 0.9
        assert mixing(codes, sample, 3 * ill + kind) > 0.9
        difference = LinearRegression().fit(np.c_[ill, np.eye(3)[kind]], found).coef_[:, 0]
        assert rms(difference - effect) < 0.15
    with pytest.warns(UserWarning, match="No other domain shares .* '3'"):
        own = fitted(x, sample, sample == 3)
    np.testing.assert_allclose(own.correct(x, domains=sample)[3::4], x[3::4], atol=1e-3)


def test_given_classes_survive_although_sites_differ_in_them():
    ill = (np.random.default_rng(4).random(600) < np.array([0.1, 0.5, 0.9])[SITE]).astype(int)
    x = NOISE + 0.3 * ill[:, None] + SHIFTS[SITE]
    found = NestedVAE(hidden=(8,), epochs=1, random_state=0).fit(x, ill, SITE).correct(x, domains=SITE)
    assert found[ill == 1].mean() - found[ill == 0].mean() == pytest.approx(0.3, abs=0.06)


def test_strength_trades_mixing_against_each_domains_neighbourhoods():
    models = [fitted(X, strength=strength) for strength in (0, 0.5, 1, 3)]
    codes = [model.transform(X, domains=SITE) for model in models]
    mixed, kept = (
        [mixing(z, SITE, KIND) for z in codes],
        [neighbours_kept(X / X.std(0), z, SITE)[0] for z in codes],
    )
    assert mixed[0] < 0.3 and mixed[0] < mixed[1] < mixed[2] and min(mixed[2:]) > 0.85
    assert kept[0] > kept[1] > kept[2] > kept[3]
    np.testing.assert_array_equal(models[0].correct(X), X)


def test_a_saved_model_corrects_the_same(model, tmp_path):
    model.save(tmp_path / "m.npz")
    loaded = NestedVAE.load(tmp_path / "m.npz")
    for name in "transform", "correct", "novelty":
        np.testing.assert_array_equal(*(getattr(own, name)(X, domains=NAMES) for own in (loaded, model)))
    assert rms((loaded.reconstruct(X, shared=True) - X) / UNITS) < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"domains": SITE, "keep": NAMES}, "no two domains share"),
        ({"domains": SITE, "keep": KIND[:9]}, "each of the 600 rows"),
        ({"domains": SITE, "keep": np.arange(600).astype(str)}, "600 categories"),
        ({"groups": KIND, "keep": SITE}, "needs `domains`"),
        ({"groups": NOISE[:, 0], "domains": SITE}, "continuous .* `keep`"),
        ({"domains": np.arange(600)}, "single row"),
    ],
)
def test_what_cannot_be_fitted_says_why(arguments, message):
    with pytest.raises(ValueError, match=message):
        NestedVAE().fit(X, **arguments)


def test_what_cannot_be_corrected_says_why(model):
    with pytest.raises(ValueError, match=r"but not 'east'.*add_domains"):
        model.correct(X, domains=["east"] * 600)
    with pytest.raises(ValueError, match="pca does not fit any"):
        fitted(X, method="pca").correct(X)


def test_a_few_samples_of_many_genes_are_corrected():
    rng, batch = np.random.default_rng(5), np.arange(16) % 2
    x = rng.normal(size=(16, 2000)) + 2 * rng.normal(size=(2, 2000))[batch]
    found = fitted(x, batch).correct(x, domains=batch)
    assert rms(found[::2].mean(axis=0) - found[1::2].mean(axis=0)) < 0.1
    assert rms(found - found.mean(axis=0)) == pytest.approx(1, abs=0.1)
