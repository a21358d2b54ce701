import importlib.util
import itertools
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrlns_jax import distance_correlation, sentiment_metrics


def test_distance_correlation_against_dcor():
    """One test holds every case, since two workers that import dcor at once can corrupt Numba's cache."""
    import dcor

    for rows, dependence in itertools.product([2, 7, 300, 1001], [0.0, 1.0]):
        rng = np.random.default_rng(rows)
        a = rng.normal(size=(rows, 6))
        b = dependence * a[:, :3] ** 2 + rng.normal(size=(rows, 3))
        assert distance_correlation(a, b) == pytest.approx(dcor.distance_correlation(a, b), abs=1e-4)
    a, b = np.random.default_rng(0).integers(3, size=(2, 200))  # Vectors with ties.
    expected = dcor.distance_correlation(1.0 * a, 1.0 * (a + b))
    assert distance_correlation(a, a + b) == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.tuples(*[st.integers(-40, 40).map(lambda n: n / 10)] * 2), min_size=1, max_size=20))
def test_sentiment_metrics_are_bounded_blind_to_order_and_perfect_on_the_labels(pairs):
    guess, truth = np.transpose(pairs)
    scores = sentiment_metrics(guess, truth)
    assert sentiment_metrics(guess[::-1], truth[::-1]) == pytest.approx(scores, nan_ok=True)
    assert sentiment_metrics(truth, guess)["mae"] == scores.pop("mae") >= 0
    assert not abs(scores.pop("corr")) > 1
    assert scores["acc7"] <= scores["acc5"]
    assert not any(value < 0 or value > 1 for value in scores.values())
    perfect = sentiment_metrics(truth, truth)
    assert (perfect["mae"], perfect["acc7"], perfect["f1_has_zero"]) == (0, 1, 1)


@given(st.integers(0, 99), st.floats(1e-6, 1e6), st.floats(-50, 50))
def test_distance_correlation_is_symmetric_bounded_and_blind_to_scale_and_shift(seed, scale, shift):
    a, b = np.random.default_rng(seed).normal(size=(2, 30, 2))
    value = distance_correlation(a, b)
    assert 0 <= value <= 1
    assert distance_correlation(b, scale * (a + shift)) == pytest.approx(float(value), abs=1e-3)
    assert distance_correlation(a, scale * a) == pytest.approx(1, abs=1e-3)


def test_distance_correlation_with_constants_repeats_and_nan():
    a = np.repeat(np.arange(4.0), 2)
    assert distance_correlation(a, np.full(8, 0.1)) == 0
    assert np.isfinite(jax.grad(distance_correlation)(a, a**2)).all()
    assert np.isnan(distance_correlation(a, np.append(a[1:], np.nan)))
    with pytest.raises(ValueError, match="same number of rows"):
        distance_correlation(a, a[1:])


def test_sentiment_metrics_by_hand():
    guess, truth = [3.8, -0.4, 0.6, -1.2, 0.2], [3.0, 1.0, 0.0, -1.0, 2.0]
    assert sentiment_metrics(guess, truth) == pytest.approx(
        {
            "acc7": 2 / 5,
            "acc5": 2 / 5,
            "acc2": 3 / 4,
            "f1": 3 / 4 * 4 / 5 + 1 / 4 * 2 / 3,
            "acc2_has_zero": 4 / 5,
            "f1_has_zero": 4 / 5 * 6 / 7 + 1 / 5 * 2 / 3,
            "mae": 4.8 / 5,
            "corr": 9.6 / np.sqrt(14.64 * 10),
        }
    )


def test_sentiment_metrics_refuse_mismatched_or_missing_values():
    with pytest.raises(ValueError, match="2 predictions for 3 labels"):
        sentiment_metrics([1, 2], [1, 2, 3])
    with pytest.raises(ValueError, match="finite"):
        sentiment_metrics([1, np.nan], [1, 2])


@pytest.mark.slow
def test_sentiment_metrics_agree_with_the_mmsa_package():
    """MMSA's file of metrics is loaded alone, since the package as a whole imports every model."""
    torch, package = pytest.importorskip("torch"), importlib.util.find_spec("MMSA")
    if package is None:
        pytest.skip("needs the `peers` extra")
    metrics = runpy.run_path(str(Path(package.origin).parent / "utils" / "metricsTop.py"))["MetricsTop"]
    rng = np.random.default_rng(0)
    labels = np.round(rng.uniform(-3, 3, 500) * 2) / 2
    predictions = np.round((labels + rng.normal(size=500)) * 4) / 4
    theirs = metrics("regression").getMetics("MOSI")(torch.tensor(predictions), torch.tensor(labels))
    names = {"acc7": "Mult_acc_7", "acc5": "Mult_acc_5", "acc2": "Non0_acc_2", "f1": "Non0_F1_score"}
    names |= {"acc2_has_zero": "Has0_acc_2", "f1_has_zero": "Has0_F1_score", "mae": "MAE", "corr": "Corr"}
    assert sentiment_metrics(predictions, labels) == pytest.approx(
        {k: theirs[v] for k, v in names.items()}, abs=6e-5
    )
