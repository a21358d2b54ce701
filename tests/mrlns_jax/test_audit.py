"""`audit_modalities` and `audit_features`, on planted answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from mrlns_jax import (
    Frames,
    MRLNSClassifier,
    MRLNSRegressor,
    audit_features,
    audit_modalities,
    synthetic_data,
)
from mrlns_jax.plus.model import Plus

CLOSED_FORM = {"plus_experts": tuple(name for name in Plus.plus_experts if name != "networks")}
ESTIMATORS = [
    pytest.param(ExtraTreesClassifier(30, min_samples_leaf=3, max_features=1.0), id="trees"),
    pytest.param(MRLNSClassifier("mrlns_plus", settings=CLOSED_FORM), id="closed form"),
    pytest.param(MRLNSClassifier("mrlns_plus"), id="mrlns_plus", marks=pytest.mark.slow),
]


def planted(case, seed=0, rows=600):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows, 2))
    if case == "paper":
        data = synthetic_data(2000, 0.3, seed)
        return dict(zip("ab", data.modalities, strict=True)), data.labels
    y = {
        "copies": a[:, 0] > 0,
        "xor": (a[:, 0] > 0) ^ (b[:, 0] > 0),
        "noise": a[:, 0] > 0,
        "rare": a[:, 0] > special.ndtri(0.9),
        "random": rng.random(rows) < 0.5,
    }[case]
    return {"a": a, "b": a.copy() if case == "copies" else b}, y


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("case", "necessary", "sufficient"),
    [("copies", "", "ab"), ("xor", "ab", ""), ("noise", "a", "a"), ("rare", "a", "a"), ("paper", "", "ab")],
)
def test_each_planted_case_gets_its_verdict(estimator, case, necessary, sufficient):
    table = audit_modalities(estimator, *planted(case), random_state=0)
    assert "".join(table.index[table.necessary]) == necessary
    assert "".join(table.index[table.sufficient]) == sufficient
    assert not table.necessary.isna().any()
    if case == "rare":
        assert table.pns.b < 0.02 < 0.06 < table.pns.a


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        pytest.param(MRLNSClassifier("mrlns_plus", settings=CLOSED_FORM), marks=pytest.mark.slow),
        pytest.param(MRLNSClassifier("mrlns_plus"), marks=pytest.mark.slow),
    ],
    ids=["logistic", "closed form", "mrlns_plus"],
)
def test_random_labels_get_no_verdict(estimator):
    tables = [audit_modalities(estimator, *planted("random", n, 200), random_state=n) for n in range(20)]
    silent = [table for table in tables if table[["necessary", "sufficient"]].isna().all(axis=None)]
    assert len(silent) >= 19
    assert "constant" in silent[0].verdict.a


def test_the_gains_are_those_of_scikit_learns_cross_validation_once_recalibrated():
    (x, y), cv = planted("noise", rows=1000), KFold(4)
    y = y ^ (np.random.default_rng(1).random(1000) < 0.15)
    table = audit_modalities(LogisticRegression(C=0.001), x, y, cv=cv, random_state=0)

    def gain(*names):
        columns = np.hstack([x[name] for name in names])
        p = cross_val_predict(LogisticRegression(C=0.001), columns, y, cv=cv, method="predict_proba")[:, 1]
        best = LogisticRegression(C=1e9, tol=1e-9).fit(odds := special.logit(p)[:, None], y)
        on_shares = LogisticRegression(C=1e9, tol=1e-9).fit(p[:, None], y)
        loss = min(log_loss(y, best.predict_proba(odds)), log_loss(y, on_shares.predict_proba(p[:, None])))
        return 1 - loss / log_loss(y, np.full(1000, y.mean()))

    assert table.gain.a == pytest.approx(gain("a", "b"), abs=2e-3)
    assert table.sufficiency.a == pytest.approx(gain("a"), abs=2e-3)
    assert table.necessity.b == pytest.approx(gain("a", "b") - gain("a"), abs=2e-3)
    # `b` is noise, so a row with another row's `a` gets that row's prediction.
    guess = cross_val_predict(LogisticRegression(C=0.001), np.hstack([x["a"], x["b"]]), y, cv=cv)
    flips = [(guess[rows] == y[rows]) & (guess[rows, None] != y[rows]) for _, rows in cv.split(y)]
    assert table.pns.a == pytest.approx(np.mean(flips), abs=0.025)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(class_weight="balanced"),
        LogisticRegression(C=1e-3),
        LinearSVC(class_weight="balanced"),
        GaussianNB(),
        MRLNSClassifier("linear", class_weight="balanced"),
    ],
    ids=["weighted", "timid", "margins", "overconfident", "ours, weighted"],
)
def test_weights_and_miscalibration_do_not_change_the_gains(estimator):
    """6% of the rows are positive. Naive Bayes counts each of the ten copies of the signal."""
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 2000, 1))
    x, y = {"signal": np.tile(signal, 10), "noise": noise}, 2 * signal[:, 0] + rng.logistic(size=2000) > 4.2
    ideal = 1 - log_loss(y, special.expit(2 * signal[:, 0] - 4.2)) / log_loss(y, np.full(2000, y.mean()))
    table = audit_modalities(estimator, x, y, random_state=0)
    assert table.gain.signal == pytest.approx(ideal, abs=0.02)
    assert table.verdict.tolist() == ["necessary and sufficient", "neither necessary nor sufficient"]


def test_a_shrunken_regressor_gets_the_gain_of_what_it_knows():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 2000))
    table = audit_modalities(Ridge(5000), {"a": a, "b": b}, a + noise, random_state=0)
    assert table.sufficiency.a == pytest.approx(0.5, abs=0.03)


def test_few_rows_leave_a_needed_modality_undecided_and_the_rows_asked_for_mostly_decide_it():
    def audited(rows, seed):
        a, b, noise = np.random.default_rng([rows, seed]).normal(size=(3, rows))
        return audit_modalities(LeastSquares(), {"a": a, "b": b}, a + b + 1.3 * noise, random_state=0).loc[
            "a"
        ]

    lines = [audited(60, seed) for seed in range(40)]
    assert not any(line.necessary is False or line.sufficient is True for line in lines)
    undecided = [line for line in lines if "undecided" in line.verdict]
    assert len(undecided) > 8 and all(f"{line.more_rows:,} more rows" in line.verdict for line in undecided)
    assert np.mean([audited(60 + line.more_rows, n).more_rows == 0 for n, line in enumerate(undecided)]) > 0.7


def test_a_dozen_large_groups_that_agree_decide():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 1200))
    table = audit_modalities(
        LeastSquares(), {"a": a, "b": b}, a + b + noise, groups=np.arange(1200) % 12, random_state=0
    )
    assert set(table.verdict) == {"necessary, but not sufficient"}


def test_three_positive_rows_decide_nothing():
    x, _ = planted("noise")
    table = audit_modalities(
        LogisticRegression(), x, x["a"][:, 0] > np.sort(x["a"][:, 0])[-4], random_state=0
    )
    assert table.sufficient.a is pd.NA and table.necessary.b is pd.NA


def test_a_modality_is_judged_on_the_rows_that_have_it():
    """The assay decides the label. Noise that only the ill rows tend to have must earn nothing by that."""
    assay, blur, noise = np.random.default_rng(0).normal(size=(3, 1000, 1))
    y = assay[:, 0] > 0
    x = {"assay": assay.copy(), "cheap": assay + blur, "noise": noise}
    x["assay"][120:] = x["noise"][~y & (np.arange(1000) % 4 > 0)] = np.nan
    table = audit_modalities(MRLNSClassifier(settings=CLOSED_FORM), x, y, random_state=0)
    assert table.rows.tolist() == [120, 1000, np.isfinite(x["noise"]).sum()]
    assert table.sufficiency.assay > 0.8 and table.necessary.assay
    assert table.sufficiency.noise < 0.02


def test_copies_of_a_row_share_a_fold_and_labels_follow_their_index():
    rng = np.random.default_rng(0)
    x, y = pd.DataFrame(np.tile(rng.normal(size=(100, 2)), (3, 1))), np.tile(rng.random(100) < 0.5, 3)
    for cv in (5, KFold(5, shuffle=True, random_state=0)):
        options = {"modalities": {"a": [0], "b": [1]}, "cv": cv, "random_state": 0}
        assert audit_modalities(KNeighborsClassifier(1), x, y, **options).gain.a < 0.1
    x = pd.DataFrame(rng.normal(size=(200, 2)), [f"p{n}" for n in range(200)], ["a", "b"])
    shuffled = (x.a > 0).sample(frac=1, random_state=0)
    assert audit_modalities(LogisticRegression(), x, shuffled, modalities={"a": "a", "b": "b"}).gain.a > 0.8


def test_kinds_by_position_stay_with_their_column():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(4, size=300), rng.normal(size=(300, 3))]
    model = MRLNSClassifier("linear", modalities={"site": [0, 1], "lab": [2, 3]}, kinds={0: "category"})
    assert audit_modalities(model, X, X[:, 2] > 0, random_state=0).verdict.lab == "necessary and sufficient"


@pytest.mark.parametrize("size", [1, 8], ids=["rows", "groups"])
def test_the_intervals_cover_the_true_gains_at_about_95_percent(size):
    """y = a + b + noise, each of variance 1, so both gains of `a` are ⅓. A group shares most of each."""
    rng, covered, groups = np.random.default_rng(size), [], np.arange(150 * size) // size
    for seed in range(150):
        a, b, noise = 0.8 * rng.normal(size=(3, 150))[:, groups] + 0.6 * rng.normal(size=(3, len(groups)))
        given = groups if size > 1 else None
        row = audit_modalities(
            LeastSquares(), {"a": a, "b": b}, a + b + noise, groups=given, random_state=seed
        ).loc["a"]
        covered.append(
            [row[f"{key}_low"] < 1 / 3 < row[f"{key}_high"] for key in ("necessity", "sufficiency")]
        )
    print("Coverage:", np.mean(covered, axis=0))
    assert (np.abs(np.mean(covered, axis=0) - 0.95) < 0.04).all()


class LeastSquares(RegressorMixin, BaseEstimator):
    """Has none of the checks that make up most of `LinearRegression`'s time on small data."""

    def fit(self, X, y):
        self.slopes_ = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0]
        return self

    def predict(self, X):
        return X @ self.slopes_[:-1] + self.slopes_[-1]


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(), ESTIMATORS[1]])
def test_a_label_that_only_the_group_tells_gets_no_verdict_once_groups_stay_together(estimator):
    rng, groups = np.random.default_rng(0), np.arange(400) // 10
    x = {name: rng.normal(size=(40, 4))[groups] + rng.normal(0, 0.05, (400, 4)) for name in "ab"}
    assert audit_modalities(estimator, x, groups % 2, random_state=0).sufficient.all()
    assert audit_modalities(estimator, x, groups % 2, groups=groups, random_state=0).sufficient.isna().all()
    with pytest.raises(ValueError, match="group on both sides"):
        audit_modalities(estimator, x, groups % 2, groups=groups, cv=KFold(3, shuffle=True, random_state=0))


def test_a_table_a_fitted_estimator_and_one_without_probabilities():
    x, y = planted("noise", rows=200)
    table = pd.DataFrame(
        np.hstack([x["a"], x["b"]]), columns=["a_1", "a_2", "b_1", "b_2"], index=range(200, 0, -1)
    )
    columns, fitted = {"a": "a", "b": "b"}, SVC().fit(table, y)
    found = audit_modalities(fitted, table, np.where(y, "yes", "no"), modalities=columns, random_state=0)
    assert found.verdict.tolist() == ["necessary and sufficient", "neither necessary nor sufficient"]
    pd.testing.assert_frame_equal(found, audit_modalities(SVC(), x, y, random_state=0))
    assert fitted.n_features_in_ == 4
    ours = audit_modalities(MRLNSClassifier("late", modalities=columns), table, y, cv=2, random_state=0)
    assert ours.verdict.tolist() == found.verdict.tolist()


def test_a_modality_that_few_rows_have_gets_no_verdict_and_the_reason():
    x, _ = planted("noise", rows=200)
    x["b"][10:] = np.nan
    x["c"] = Frames(np.random.default_rng(0).normal(size=(200, 3, 2)), np.arange(200) % 4)
    model = MRLNSRegressor("mrlns_plus", settings=CLOSED_FORM)
    table = audit_modalities(model, x, 5 * x["a"][:, 0], cv=KFold(2), random_state=0)
    assert table.necessary.tolist() == [True, pd.NA, False]
    assert "only 10 held-out rows" in table.verdict.b


@pytest.mark.parametrize(
    ("estimator", "more", "words"),
    [
        (StandardScaler(), {}, "classifier or a regressor"),
        (LogisticRegression(), {"cv": 1}, "at least 2"),
        (LogisticRegression(), {"groups": np.arange(600) % 3}, "5 folds need 5 groups, and there are 3"),
        (LogisticRegression(), {"groups": np.arange(7)}, "inconsistent numbers"),
    ],
)
def test_mistakes_are_named(estimator, more, words):
    with pytest.raises(ValueError, match=words):
        audit_modalities(estimator, *planted("noise"), **more)


@pytest.mark.filterwarnings("error")
def test_a_level_that_lies_in_one_fold_draws_no_warning():
    y = np.arange(60) % 2
    X = pd.DataFrame({"town": ["rare", *np.repeat(["a", "b"], [29, 30])], "x": y + np.linspace(0, 2, 60)})
    table = audit_modalities(MRLNSClassifier("linear"), X, y, modalities={"town": ["town"], "x": ["x"]})
    assert list(table.index) == ["town", "x"]


def test_a_features_importance_is_twice_its_share_of_the_variance():
    """Exchanging x adds an error of variance 2·slope². `b` is a noisy copy of `a`'s first feature."""
    rng = np.random.default_rng(0)
    a = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["large", "small", "none"])
    b = a.large.to_numpy() + rng.normal(0, 0.1, 3000)
    table = audit_features(LinearRegression(), {"a": a, "b": b}, 2 * a.large + a.small, random_state=0)
    assert table.index.tolist() == [("a", "large"), ("a", "small"), ("a", "none"), ("b", 0)]
    np.testing.assert_allclose(table.importance, [8 / 5, 2 / 5, 0, 0], atol=0.08)
    assert table.importance_alone["b", 0] == pytest.approx(8 / 5, abs=0.1)
    assert table.importance_low["a", "small"] < 2 / 5 < table.importance_high["a", "small"]
