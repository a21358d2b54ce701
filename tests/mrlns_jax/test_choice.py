"""`choose_modalities`, its search and its intervals, on planted answers."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import fbeta_score, make_scorer, mean_absolute_error, roc_auc_score
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold, cross_val_predict
from sklearn.svm import LinearSVC

from mrlns_jax import MRLNSClassifier, MRLNSRegressor, choose_modalities, plot_choice
from mrlns_jax.audit import subset_models, words
from mrlns_jax.audit.search import cost_of, frontier
from mrlns_jax.audit.uncertainty import Interval, Measured, Units
from mrlns_jax.plus.model import Plus


class LeastSquares(RegressorMixin, BaseEstimator):
    """Has none of the checks that make up most of `LinearRegression`'s time on small data."""

    def fit(self, X, y):
        self.slopes_ = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0]
        return self

    def predict(self, X):
        return X @ self.slopes_[:-1] + self.slopes_[-1]


CLOSED_FORM = {"plus_experts": tuple(name for name in Plus.plus_experts if name != "networks")}
REGRESSORS = pytest.mark.parametrize(
    "estimator", [LeastSquares(), MRLNSRegressor(settings=CLOSED_FORM)], ids=["least squares", "mrlns_plus"]
)


def normal(count, rows=800, seed=0):
    return np.random.default_rng(seed).normal(size=(count, rows))


def kept(estimator, X, y, **options):
    sets = choose_modalities(estimator, X, y, random_state=0, **options)
    assert sets.cost.is_monotonic_increasing and sets.modalities.iloc[-1] == tuple(X)
    return sets.modalities[sets.recommended].item()


def quick_r2(model, X, y):
    return 1 - np.mean((model.predict(X) - y) ** 2) / y.var()


@REGRESSORS
def test_two_cheap_sources_replace_a_dear_one(estimator):
    a, b, noise = normal(3)
    X, y = {"scan": a + b, "a": a, "b": b}, a + b + 0.5 * noise
    assert kept(estimator, X, y, costs={"scan": 10}) == ("a", "b")
    assert kept(estimator, X, y, costs=pd.Series({"scan": 1.5})) == ("scan",)


@REGRESSORS
def test_of_copies_the_cheapest_is_kept(estimator):
    a, noise = normal(2)
    assert kept(estimator, dict.fromkeys("abc", a), a + 0.5 * noise, costs={"b": 0.5}) == ("b",)


@pytest.mark.parametrize(
    "estimator",
    [ExtraTreesClassifier(20, min_samples_leaf=3, max_features=1.0), MRLNSClassifier(settings=CLOSED_FORM)],
    ids=["trees", "mrlns_plus"],
)
def test_both_halves_of_an_xor_are_kept(estimator):
    a, noise, b = normal(3)
    assert kept(estimator, {"a": a, "noise": noise, "b": b}, (a > 0) ^ (b > 0)) == ("a", "b")


@REGRESSORS
def test_two_sources_are_found_among_many_of_noise(estimator):
    *x, noise = normal(13, rows=500)
    X = {f"s{place}": each for place, each in enumerate(x)}
    assert kept(estimator, X, x[4] + 0.6 * x[9] + 0.5 * noise) == ("s4", "s9")


def test_the_best_of_many_equals_is_not_flattered():
    """Each of 20 sources is the signal with as much noise, so each alone has an R² of a quarter."""
    honest, naive = [], []
    for seed in range(12):
        signal, noise, *blurs = normal(22, rows=150, seed=seed)
        X, y = {str(n): signal + blur for n, blur in enumerate(blurs)}, signal + noise
        honest.append(choose_modalities(LeastSquares(), X, y, scoring=quick_r2, random_state=0).score[0])
        scores = [np.corrcoef(x, y)[0, 1] ** 2 for x in X.values()]
        naive.append(max(scores) - np.mean(scores))
    assert np.mean(honest) < 0.25 + np.mean(naive) / 4 and np.mean(naive) > 0.06


def test_where_nothing_is_shown_everything_is_kept_and_the_summary_says_why():
    a, b, noise = normal(3, rows=50)
    sets = choose_modalities(LeastSquares(), {"a": a, "b": b}, a + 0.3 * b + 0.6 * noise, random_state=0)
    assert sets.recommended.tolist() == [False, True] and sets.within_tolerance[0] is pd.NA
    assert sets.summary[1].startswith("Keep a and b; b adds") and "takes more rows" in sets.summary[1]
    sets = choose_modalities(LeastSquares(), {"a": a, "b": b}, noise, random_state=0)
    assert sets.recommended.iloc[-1] and sets.summary.iloc[-1].startswith("No set")


def test_a_set_that_only_beats_an_overfitted_whole_is_not_recommended():
    a, b, noise, *junk = normal(133, rows=200)
    X = {"a": a, "b": b, "junk": np.transpose(junk)}
    assert kept(LeastSquares(), X, a + b + 0.7 * noise) == ("a", "b")


def test_a_class_of_one_row_does_not_hide_what_a_set_gains():
    a, b = normal(2, rows=300)
    y = np.r_[3, np.digitize(a[1:], [-0.5, 0.5])]
    sets = choose_modalities(LogisticRegression(), {"a": a, "b": b}, y, scoring="roc_auc_ovr", random_state=0)
    assert sets.notna().drop(columns="within_tolerance").all(axis=None) and sets.summary[0].startswith("Keep")


def test_a_rare_source_is_named_as_such():
    a, b, noise = normal(3, rows=400)
    X = {"a": a, "b": np.where(np.arange(400) < 40, b, np.nan)}
    sets = choose_modalities(MRLNSRegressor("linear"), X, a + 0.1 * noise, random_state=0)
    assert sets.summary[sets.recommended].item().endswith("only some have b (10%).")


@pytest.mark.parametrize(
    ("estimator", "scoring", "method", "metric", "title"),
    [
        (LinearSVC(), None, "decision_function", roc_auc_score, "AUC"),
        (
            LogisticRegression(class_weight={"no": 1, "yes": 5}),
            make_scorer(fbeta_score, beta=2, pos_label="yes"),
            "predict",
            lambda y, guess: fbeta_score(y, guess, beta=2, pos_label="yes"),
            "fbeta",
        ),
        (
            LinearRegression(),
            "neg_mean_absolute_error",
            "predict",
            lambda y, guess: -mean_absolute_error(y, guess),
            "negative mean absolute error",
        ),
    ],
)
def test_the_scores_are_scikit_learns(estimator, scoring, method, metric, title):
    x, cv = normal(3, rows=300).T, KFold(3)
    y = x @ [2, 0.5, 1]
    y = y if isinstance(estimator, LinearRegression) else np.where(y > 1, "yes", "no")
    sets = choose_modalities(estimator, x, y, modalities={"a": [0], "b": [1]}, scoring=scoring, cv=cv)
    expected = [metric(y, cross_val_predict(estimator, x[:, :n], y, cv=cv, method=method)) for n in (1, 2)]
    np.testing.assert_allclose(sets.score, expected)
    np.testing.assert_allclose(sets.loss, [expected[1] - expected[0], 0])
    assert sets.metric[0] == title


@pytest.mark.parametrize(
    "cv", [LeaveOneOut(), RepeatedKFold(n_repeats=3, random_state=0), [(range(60), range(60, 200))]]
)
def test_any_splitter_works_and_repeats_do_not_narrow_the_interval(cv):
    a, b, noise = normal(3, rows=200)
    given = {"X": {"a": a, "b": b}, "y": a + 0.5 * noise, "scoring": quick_r2, "random_state": 0}
    sets, usual = (
        choose_modalities(LeastSquares(), cv=cv, **given),
        choose_modalities(LeastSquares(), **given),
    )
    assert sets.modalities[sets.recommended].item() == ("a",)
    assert 0.7 < (sets.score_high - sets.score)[0] / (usual.score_high - usual.score)[0] < 1.8


def test_mrlns_plus_is_fitted_once(monkeypatch):
    calls, folds = [], subset_models.fold_estimators
    monkeypatch.setattr(subset_models, "fold_estimators", lambda *a: calls.append(1) or folds(*a))
    monkeypatch.setattr(MRLNSRegressor, "fit", None)
    a, b, c = normal(3, rows=200)
    assert kept(MRLNSRegressor(settings=CLOSED_FORM), {"a": a, "b": b, "c": c}, a + b) == ("a", "b")
    assert calls == [1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"costs": {"c": 1}}, "names 'c', but the modalities are a, b"),
        ({"costs": {"a": -1}}, "from 0 up"),
        ({"costs": {"a": np.nan}}, "from 0 up"),
        ({"costs": [1, 2]}, "dictionary"),
        ({"tolerance": 5}, "is a share"),
        ({"scoring": "best"}, "not a valid scoring"),
        ({"scoring": ["r2"]}, "one scorer"),
        ({"scoring": "accuracy"}, "continuous"),
    ],
)
def test_mistakes_are_named_before_any_fit(options, cause, monkeypatch):
    monkeypatch.setattr(DummyRegressor, "fit", None)
    a, b = normal(2, rows=30)
    with pytest.raises(ValueError, match=cause):
        choose_modalities(DummyRegressor(), {"a": a, "b": b}, a, **options)


@given(st.lists(st.tuples(st.integers(0, 5), st.sets(st.integers(0, 7))), min_size=1, max_size=6))
def test_with_few_modalities_the_frontier_has_the_best_set_at_every_cost(sources):
    costs = {str(n): cost for n, (cost, _) in enumerate(sources)}

    def score(subset):
        return len(set().union(*(sources[int(name)][1] for name in subset)))

    best = frontier(score, costs, 0)
    for size in range(len(costs)):
        for subset in itertools.combinations(costs, size + 1):
            assert any(
                cost_of(b, costs) <= cost_of(subset, costs) and score(b) >= score(subset) for b in best
            )


def test_with_many_the_search_finds_an_xor_and_a_cheap_pair_in_a_few_steps_for_each():
    costs, asked = {str(n): 1 for n in range(40)} | {"7": 10}, set()

    def score(subset):
        asked.add(subset)
        has = set(subset).issuperset
        return has({"3", "30"}) + (has({"7"}) or (has({"11"}) + has({"20"})) / 2) - 0.001 * len(subset)

    assert ("3", "11", "20", "30") in frontier(score, costs, 0)
    assert len(asked) < 8 * 40


def test_an_interval_by_hand():
    """The units' variance is 4·4/3. The two folds' totals are ±2, which gives 2·8. Student's t is 3.182."""
    figure = Measured(1.0, np.array([1.0, 1, -1, -1]), np.array([0, 0, 1, 1]), 4)
    assert figure.interval(0).high == pytest.approx(1 + 3.182 * 4, abs=0.01)
    assert figure.interval(0, chosen=True).high == pytest.approx(1 + 3.182 * np.sqrt(16 + 16 / 3), abs=0.01)
    assert (figure - figure).interval(1).high == pytest.approx(3.182 * 2 / 4, abs=0.01)
    values, units = normal(1, rows=30)[0], Units(np.arange(30), np.arange(30) % 3)
    pulls = units.jackknife(lambda kept: values[kept].mean(), np.ones(30)).pulls
    assert len(pulls) * pulls.var(ddof=1) == pytest.approx(values.var(ddof=1) / 30, rel=0.3)


@pytest.mark.parametrize(
    ("figure", "text"),
    [
        ((0.00213, -0.00311, 0.00737), "0.002 (−0.003 to 0.007)"),
        ((158343.113, 151002.7, 165683.5), "158,000 (151,000 to 166,000)"),
        ((-0.00001, -0.2, 0.2), "0.00 (−0.20 to 0.20)"),
        ((2.1e-6, 1e-6, 3.2e-6), "0.0000021 (0.0000010 to 0.0000032)"),
    ],
)
def test_figures_are_rounded_to_what_their_interval_supports(figure, text):
    assert words.with_interval(Interval(*figure)) == text


def test_the_picture_shows_errors_without_their_sign_and_stars_the_recommended_set():
    a, b, noise = normal(3)
    options = {"costs": {"$a$": 3, "_b": 40}, "scoring": "neg_mean_absolute_error", "random_state": 0}
    sets = choose_modalities(LeastSquares(), {"$a$": a, "_b": b}, a + 0.5 * noise, **options)
    figure = plot_choice(sets)
    (star,) = (line for line in figure.axes[0].lines if line.get_marker() == "*")
    np.testing.assert_allclose(star.get_xydata(), [[3, 0.5 * np.sqrt(2 / np.pi)]], rtol=0.06)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [
        "A: $a$ (recommended)",
        "B: $a$, _b",
    ]
    assert sets.summary[0].startswith("Keep $a$; _b lowers the mean absolute error by")
    with pytest.raises(ValueError, match="choose_modalities"):
        plot_choice(sets[["cost"]])
