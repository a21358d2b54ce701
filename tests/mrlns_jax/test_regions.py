"""Intervals and sets: their coverage under each pattern of modalities, and what makes them wide."""

import itertools

import numpy as np
import pytest

from mrlns_jax import MRLNSClassifier, MRLNSRegressor
from mrlns_jax.plus import calibration

QUICK = {"settings": {"plus_experts": ("linear", "kernel", "boosting")}, "random_state": 0}


def draw(rows, seed, count=3):
    """Each modality adds to the value. The noise triples where a's second column is positive."""
    rng = np.random.default_rng(seed)
    x = {name: rng.normal(size=(rows, 2)) for name in "abcdefgh"[:count]}
    signal = sum(weight * own[:, 0] for weight, own in zip(itertools.cycle([2, 1, 0.5]), x.values()))
    return x, signal + np.where(x["a"][:, 1] > 0, 0.9, 0.3) * rng.normal(size=rows)


def only(x, names):
    return {name: own if name in names else np.nan * own for name, own in x.items()}


def covered(ends, y):
    return np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]))


PATTERNS = ["abc", "ab", "ac", "bc", "a", "b", "c"]
NEW, VALUES = draw(4000, 1)


@pytest.fixture(scope="module")
def regressor():
    return MRLNSRegressor(**QUICK).fit(*draw(2000, 0))


@pytest.fixture(scope="module")
def classifier():
    x, y = draw(2000, 0)
    return MRLNSClassifier(**QUICK).fit(x, np.digitize(y, [-2, 0, 1]))


@pytest.mark.parametrize("names", PATTERNS)
def test_each_pattern_is_covered(names, regressor, classifier):
    assert 0.88 <= covered(regressor.predict_interval(only(NEW, names)), VALUES) <= 0.93
    sets = classifier.predict_set(only(NEW, names))
    assert sets.dtype == bool and sets.shape == (4000, 4)
    assert 0.88 <= sets[np.arange(4000), np.digitize(VALUES, [-2, 0, 1])].mean() <= 0.93


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.97])
def test_any_coverage_can_be_asked_for(coverage, regressor):
    assert covered(regressor.predict_interval(NEW, coverage), VALUES) == pytest.approx(coverage, abs=0.03)


def test_intervals_widen_for_missing_modalities_noisy_rows_and_values_beyond_the_training_range(regressor):
    ends, guess = regressor.predict_interval(NEW), regressor.predict(NEW)
    assert ((ends[:, 0] <= guess) & (guess <= ends[:, 1])).all()
    widths, noisy = np.diff(ends)[:, 0], NEW["a"][:, 1] > 0
    assert widths[noisy].mean() > 1.7 * widths[~noisy].mean()
    assert np.diff(regressor.predict_interval(only(NEW, "bc"))).mean() > 2.5 * widths.mean()
    far = {"a": np.array([[6.0, 0]]), "b": np.zeros((1, 2)), "c": np.zeros((1, 2))}
    assert covered(regressor.predict_interval(far), 12) == 1


def test_rows_of_new_groups_are_covered():
    def grouped(count, seed):
        rng, group = np.random.default_rng(seed), np.arange(10 * count) // 10
        x = {"who": rng.normal(size=(count, 4))[group], "what": rng.normal(size=(len(group), 1))}
        return x, x["what"][:, 0] + rng.normal(size=count)[group] + 0.3 * rng.normal(size=len(group)), group

    (new, values, _), found = grouped(600, 99), []
    for x, y, group in (grouped(150, seed) for seed in range(6)):  # The promise holds over training sets.
        model = MRLNSRegressor(**QUICK).fit(x, y, groups=group)
        patterns = ["who", "what"], ["who"], ["what"]
        found.append([covered(model.predict_interval(only(new, names)), values) for names in patterns])
    assert all(0.88 <= mean <= 0.93 for mean in np.mean(found, axis=0)), found


def test_with_many_modalities_patterns_of_one_size_are_covered_together():
    model = MRLNSRegressor(settings={"plus_experts": ("linear",)}, random_state=0).fit(*draw(2000, 0, 8))
    (new, values), rng = draw(4000, 1, 8), np.random.default_rng(2)
    for size in (1, 3, 7, 8):
        kept = rng.random((4000, 8)).argsort(axis=1) < size
        lacking = {name: np.where(kept[:, [m]], x, np.nan) for m, (name, x) in enumerate(new.items())}
        assert 0.88 <= covered(model.predict_interval(lacking), values) <= 0.93


def test_a_threshold_by_hand():
    """Of 19 scores, the 18th covers 18/20 of new rows, and no finite one covers 96%."""
    quantiles = np.interp(calibration._LEVELS, np.arange(1, 20) / 19, np.arange(1.0, 20))
    fitted = {"patterns": np.ones((1, 1), bool), "quantiles": quantiles[None], "worth": np.array([19.0])}
    found = [calibration.thresholds(fitted, np.ones((1, 1), bool), level)[0] for level in (0.9, 0.96)]
    assert found == [pytest.approx(18), np.inf]


def test_copies_within_a_group_are_worth_one_row():
    scores = np.random.default_rng(0).normal(size=50)
    assert calibration._worth(np.repeat(scores, 4), np.arange(200) // 4) == pytest.approx(50)
    assert calibration._worth(scores, np.arange(50)) == pytest.approx(50)


def test_intervals_survive_saving_also_for_several_targets(tmp_path):
    x, y = draw(200, 0)
    model = MRLNSRegressor(settings={"plus_experts": ("linear",)}).fit(x, np.column_stack([y, np.exp(y)]))
    model.save(tmp_path / "m.npz")
    ends = MRLNSRegressor.load(tmp_path / "m.npz").predict_interval(x)
    np.testing.assert_array_equal(ends, model.predict_interval(x))
    assert ends.shape == (200, 2, 2) and ends[:, 1].min() >= 0 > ends[:, 0].min()


def test_mistakes_are_named(regressor):
    for coverage in (0, 1, 90, "high"):
        with pytest.raises(ValueError, match="coverage must be"):
            regressor.predict_interval(NEW, coverage)
    with pytest.raises(ValueError, match="need the method mrlns_plus"):
        MRLNSRegressor("linear").fit(NEW, VALUES).predict_interval(NEW)
