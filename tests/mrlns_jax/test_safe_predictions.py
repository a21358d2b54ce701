"""Rows and labels that easily mislead: extreme, rare, skewed, wild, or lacking for a reason."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor

from mrlns_jax import MRLNSClassifier, MRLNSRegressor
from mrlns_jax.experts.table import tabulate
from mrlns_jax.plus.labels import LabelScale

QUICK = {"settings": {"plus_experts": ("linear", "kernel", "boosting")}, "random_state": 0}
HALVES = {"a": [0, 1, 2], "b": [3, 4, 5]}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 6))
NOISE = RNG.normal(size=1500)


@pytest.fixture(scope="module")
def monotone():
    """Default models of a label that rises with column 0. The other modality knows something too."""
    y = 2 * X[:500, 0] + X[:500, 3] + 0.1 * NOISE[:500]
    kinds = {MRLNSRegressor: y, MRLNSClassifier: y > 1}
    return [kind(modalities=HALVES, random_state=0).fit(X[:500], labels) for kind, labels in kinds.items()]


@pytest.mark.filterwarnings("ignore:.*extreme values")
@hypothesis.given(st.integers(500, 1499), st.sampled_from([-1, 1]))
def test_along_a_monotone_feature_a_prediction_never_crosses_back(monotone, row, sign):
    steps = np.array([0, 1, 2, *np.geomspace(3.5, 700, 12)])
    path = np.tile(X[row].clip(-1.5, 1.5), (len(steps), 1))
    path[:, 0] = sign * steps
    regressor, classifier = monotone
    values, chances = sign * regressor.predict(path), sign * (classifier.predict_proba(path)[:, 1] - 0.5)
    assert (np.diff(values) > -0.01).all() and values[-1] > values[0] + 4
    assert chances[3:].min() > 0.4


def test_independent_causes_are_no_conflict(monotone):
    opposed = np.array([[2.5, 0, 0, -2.5, 0, 0]])
    assert monotone[0].explain(opposed).filter(like="_conflict").to_numpy().max() < 0.02
    assert monotone[0].predict(opposed) == pytest.approx(2.5, abs=0.3)


def test_the_largest_labels_are_not_taken_for_conflicts():
    """Three correlated sources multiply, so they disagree most where the label is largest."""
    x = X[:, :3] + 0.7 * X[:, [3]]
    price = np.exp(0.5 * x.sum(axis=1) + 0.1 * NOISE)
    model = MRLNSRegressor(modalities={"a": [0], "b": [1], "c": [2]}, **QUICK).fit(x[:1000], price[:1000])
    largest = 1000 + np.argsort(price[1000:])[-25:]
    assert model.explain(x[largest]).filter(like="_conflict").to_numpy().max() < 0.1


def test_a_rare_flag_and_a_date_that_moves_on_do_not_silence_their_modality():
    def month(start):
        days = pd.Timestamp(start) + pd.to_timedelta(np.arange(1500) % 30, "D")
        return pd.DataFrame({"alarm": np.arange(1500) < 3, "day": days, "heat": X[:, 0], "noise": X[:, 1]})

    modalities, y = {"sensor": ["alarm", "day", "heat"], "other": ["noise"]}, X[:, 0] > 1
    model = MRLNSClassifier(modalities=modalities, **QUICK).fit(
        month("2024-01-01"), y | (np.arange(1500) < 3)
    )
    later = month("2024-06-01").assign(heat=X[:, 2])
    assert model.score(later, X[:, 2] > 1) > 0.95
    assert model.predict(later.assign(alarm=True, heat=2.5)).all()


@pytest.mark.parametrize("rows", [120, 1000], ids=["a rare pattern", "a common pattern"])
def test_rows_that_lack_a_test_are_predicted_from_their_like(rows):
    ill = NOISE > 0
    tested = np.random.default_rng(1).random(1500) < np.where(ill, 0.9, 0.1)
    x = np.column_stack([X[:, :3] + 0.3 * ill[:, None], np.where(tested[:, None], X[:, 3:], np.nan)])
    model = MRLNSClassifier(modalities=HALVES, **QUICK).fit(x[:rows], ill[:rows])
    chances = model.predict_proba(x[1000:])[:, 1]
    for lack in (~tested[1000:], tested[1000:]):
        assert chances[lack].mean() == pytest.approx(ill[1000:][lack].mean(), abs=0.1)


def test_a_skewed_price_is_learnt_as_its_logarithm_and_stays_positive():
    price = np.exp(10 + X[:, 0] + 0.7 * X[:, 3] + 0.2 * NOISE)
    model = MRLNSRegressor(modalities=HALVES, **QUICK).fit(X[:500], price[:500])
    ours, forest = (
        m.predict(X[500:]) for m in (model, RandomForestRegressor(random_state=0).fit(X[:500], price[:500]))
    )
    assert model.get_weights()["params"]["experts"]["labels"]["power"] == 0
    assert ours.min() > 0 and abs(ours - price[500:]).mean() < 0.8 * abs(forest - price[500:]).mean()
    parts = model.explain(X[500:]).filter(like="_part").sum(axis=1)
    np.testing.assert_allclose(parts, ours - price[:500].mean(), atol=1e-6 * price.mean())


@pytest.mark.parametrize(("count", "value"), [(1, 9999), (1, -1e12), (20, 9999)])
def test_wild_labels_do_not_ruin_the_others(count, value):
    y = X[:, 0] + X[:, 3] + 0.1 * NOISE
    model = MRLNSRegressor(modalities=HALVES, **QUICK).fit(
        X[:500], np.where(np.arange(500) < count, value, y[:500])
    )
    assert model.score(X[500:], y[500:]) > 0.9


def test_huge_labels_that_the_inputs_explain_are_kept():
    flag = np.arange(1500) % 25 == 0
    x, y = np.column_stack([flag, X[:, 1:]]), X[:, 3] + 1000 * flag
    assert MRLNSRegressor(modalities=HALVES, **QUICK).fit(x[:500], y[:500]).score(x[500:], y[500:]) > 0.99


@hypothesis.given(st.sampled_from([0, 0.5, 1]), st.lists(st.floats(0.01, 1e6), min_size=2, max_size=9))
def test_the_experts_scale_can_be_undone(power, values):
    values = np.array(values)
    scale = LabelScale.fit(values, np.ones(len(values)), power, values.min(), values.max())
    np.testing.assert_allclose(
        scale.from_fusion(scale.from_experts(scale.for_experts(values))), values, rtol=1e-6
    )


def test_a_saved_model_holds_no_training_row(monotone, tmp_path):
    monotone[0].save(tmp_path / "m.npz")
    arrays = [each for array in np.load(tmp_path / "m.npz").values() for each in (array, array.T)]
    weights = monotone[0].get_weights()["params"]["experts"]
    (trial,), *_ = MRLNSRegressor(modalities=HALVES)._prepared(X[:500], X[:500, 0])
    table = tabulate(trial.data, trial.model.problem.target, 0)
    assert weights["kernel"]["landmarks"]["0"]["rows"].shape[1] == 3
    for rows in (X[:500, :3], table.train.xs[0], table.softened[0]):
        for array in (each for each in arrays if each.ndim == 2 and each.shape[1] == 3):
            assert np.abs(array[:, None] - rows).max(axis=2).min(initial=1) > 1e-4


def test_boosted_trees_read_gaps_and_categories_as_they_are():
    table = pd.DataFrame({"size": [1, np.nan, 3, 2, 2, 4], "town": ["x", "y", "y", None, "x", "y"]})
    (trial,), *_ = MRLNSClassifier("boosting")._prepared(table, [0, 1] * 3)
    rows = tabulate(trial.data, trial.model.problem.target, 0).training_rows("raw")
    (x,), (categorical,) = rows.xs, rows.categorical
    np.testing.assert_array_equal(np.isnan(x[:, 0]), table["size"].isna())
    np.testing.assert_array_equal(x[:, categorical].ravel(), [1, 0, 0, np.nan, 1, 0])
