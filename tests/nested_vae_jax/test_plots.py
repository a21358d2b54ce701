"""What `plot_codes` draws, for data with a planted group and domain."""

import doctest

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from sklearn.neighbors import NearestNeighbors

from nested_vae_jax import NestedVAE, plot_codes, plots
from nested_vae_jax.scores import maps

RNG = np.random.default_rng(0)
KIND, BATCH = RNG.integers(3, size=400), RNG.integers(2, size=400)
X = 4 * RNG.normal(size=(3, 12))[KIND] + 8 * RNG.normal(size=(2, 12))[BATCH] + RNG.normal(size=(400, 12))
NAMES = np.array([r"$\nosuch$", "<b>", "_hidden"], object)


@pytest.fixture(scope="module")
def model():
    return NestedVAE("linear", random_state=0).fit(X[:300], KIND[:300], BATCH[:300])


@pytest.fixture
def without_scores(monkeypatch):
    """The audit's forests take seconds, and some tests look only at the maps."""
    table = pd.DataFrame({"code": 1.0, "pca": 1.0, "chance": 0.5}, ["retrieval_accuracy", "domain_accuracy"])
    monkeypatch.setattr(NestedVAE, "audit", lambda *_: table)


def by_title(figure):
    return {axis.get_title("left"): axis for axis in figure.axes}


def purity(axis):
    """The share of points whose nearest neighbour on the map has their colour."""
    dots = axis.collections[0]
    nearest = NearestNeighbors(n_neighbors=1).fit(np.asarray(dots.get_offsets())).kneighbors()[1][:, 0]
    return (dots.get_facecolors() == dots.get_facecolors()[nearest]).all(axis=1).mean()


def legends(figure):
    found = figure.findobj(lambda artist: type(artist).__name__ == "Legend")
    return [[text.get_text() for text in legend.get_texts()] for legend in found]


@pytest.mark.slow
def test_the_example_holds():
    failed, tried = doctest.testmod(plots)
    assert tried and not failed


def test_the_groups_stay_apart_and_the_domains_mix(model):
    figure = plot_codes(model, X[300:], NAMES[KIND[300:]], BATCH[300:])
    axes = by_title(figure)
    assert min(purity(axes[t]) for t in ("Before, by group", "After, by group", "Before, by domain")) > 0.95
    assert purity(axes["After, by domain"]) < 0.7
    kept, forgotten = (
        {line.get_label(): line.get_xdata()[0] for line in axes[title].lines}
        for title in ("To keep: the group", "To forget: the domain")
    )
    assert (kept["after (code)"], kept["chance"]) == (1, 1 / 3)
    assert forgotten["before (PCA)"] > 0.95 and forgotten["after (code)"] < 0.7
    assert axes["To forget: the domain"].get_xlabel().endswith("lower is better, chance is 0.5")
    assert legends(figure) == [sorted(NAMES), ["0", "1"]]
    assert not any(text.get_parse_math() for text in figure.findobj(Text) if "$" in text.get_text())


def test_unlabelled_rows_and_several_nuisances_are_named(model, without_scores):
    groups = np.where(np.arange(40) < 10, None, NAMES[KIND[:40]])
    site = np.array(["east", "west"])[np.arange(40) % 2]
    for domains in ({"batch": BATCH[:40], "site": site}, [BATCH[:40], site], np.c_[BATCH[:40], site]):
        assert legends(plot_codes(model, X[:40], groups, domains)) == [
            ["unlabelled", *sorted(NAMES)],
            ["0, east", "0, west", "1, east", "1, west"],
        ]


def test_a_line_joins_each_pair_and_is_short_only_after(without_scores):
    sample = RNG.normal(size=(220, 2))
    first, second = (np.c_[sample, RNG.normal(size=(220, 4)) + shift] for shift in (0, 9))
    model = NestedVAE("linear", random_state=0).fit_pairs(first[:200], second[:200])
    axes = by_title(plot_codes(model, np.r_[first[200:], second[200:]], np.tile(np.arange(20), 2)))
    lengths = []
    for title in ("Before, by group", "After, by group"):
        lines = np.array(axes[title].collections[1].get_segments())
        assert lines.shape == (20, 2, 2)
        lengths.append(np.linalg.norm(lines[:, 0] - lines[:, 1], axis=1).mean() / np.ptp(lines))
    assert lengths[0] > 0.5 and lengths[1] < 0.05


def test_a_sample_of_many_pairs_keeps_them_whole():
    groups = np.tile(np.arange(2000), 2)
    assert set(np.bincount(groups[maps.mapped_rows(np.arange(4000), groups)])) == {0, 2}


@pytest.mark.parametrize("codes", [np.zeros((60, 4)), np.arange(60.0)[:, None]], ids=["collapsed", "narrow"])
def test_a_degenerate_code_is_still_drawn(codes):
    points = maps.before_and_after(X, np.arange(60), codes)["After"]
    assert points.shape == (60, 2) and np.isfinite(points).all()


def test_without_labels_there_are_only_the_maps_and_mistakes_are_named(model):
    assert list(by_title(plot_codes(model, X[:20]))) == ["Before", "After"]
    with pytest.raises(ValueError, match="not fitted"):
        plot_codes(NestedVAE(), X)
    with pytest.raises(ValueError, match="fitted NestedVAE, not ndarray"):
        plot_codes(X, X)
