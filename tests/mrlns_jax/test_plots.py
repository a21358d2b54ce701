"""What the pictures of MRLNS draw, for models and data whose answers are known."""

import doctest
import io
import itertools

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image
from scipy import special, stats
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import confusion_matrix

from mrlns_jax import (
    MRLNSClassifier,
    MRLNSRegressor,
    audit_modalities,
    plot_audit,
    plot_comparison,
    plot_predictions,
    plots,
)

RNG = np.random.default_rng(0)
CLASS = np.arange(300) % 3
NAMES = np.array([r"$\nosuch$", "<b>", "_hidden"])
VIEWS = {"signal": np.eye(3)[CLASS] + RNG.normal(0, 0.35, (300, 3))}
VIEWS |= {"noise": RNG.normal(size=(300, 2)), "$more$": RNG.normal(size=(300, 1))}
TRAIN, TEST = ({name: x[rows] for name, x in VIEWS.items()} for rows in (np.s_[:150], np.s_[150:]))


def points(axis):
    """The labelled points and lines of a panel."""
    return {line.get_label(): line.get_xydata() for line in axis.lines if line.get_label()[:6] != "_child"}


def limits(axis, row):
    return axis.lines[2 * row].get_xdata()


@pytest.fixture(scope="module")
def classifier():
    return MRLNSClassifier("late").fit(TRAIN, NAMES[CLASS[:150]])


@pytest.mark.parametrize("name", ["audit", "comparison", "predictions"])
def test_the_examples_hold(name):
    failed, tried = doctest.testmod(getattr(plots, name))
    assert tried and not failed


def test_each_modality_lies_on_the_side_of_the_thresholds_that_its_verdict_names():
    first, second, noise = RNG.normal(size=(3, 6000, 1))
    views, y = {"_first": first, "second": second, "noise": noise}, (2 * first + second)[:, 0]
    audit = audit_modalities(LinearRegression(), views, y, random_state=0)
    figure = plot_audit(audit)
    (axis,) = figure.axes
    necessary, sufficient = axis.lines[-2].get_ydata()[0], axis.lines[-1].get_xdata()[0]
    assert (necessary, sufficient) == pytest.approx((0.1, 0.9), abs=0.01)
    drawn = points(axis)
    np.testing.assert_allclose([drawn[name][0] for name in views], [[0.8] * 2, [0.2] * 2, [0, 0]], atol=0.03)
    assert list(drawn["second"][0]) == [audit.sufficiency["second"], audit.necessity["second"]]
    assert list(axis.lines[0].get_xdata()) == [audit.sufficiency_low.iloc[0], audit.sufficiency_high.iloc[0]]
    assert list(axis.lines[1].get_ydata()) == [audit.necessity_low.iloc[0], audit.necessity_high.iloc[0]]
    assert figure.legends[0].get_texts()[0].get_text() == "_first: necessary, but not sufficient"


def test_an_audit_without_a_verdict_has_no_thresholds():
    figure = plot_audit(audit_modalities(DummyClassifier(), VIEWS, CLASS, random_state=0))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [f"{n}: no verdict" for n in VIEWS]
    assert not figure.axes[0].texts


def test_a_classifier_falls_to_chance_without_the_signal_and_its_errors_are_counted(classifier):
    y = NAMES[CLASS[150:]]
    missing, _, confusion = plot_predictions(classifier, TEST, y).axes
    scores = {name: xy[0, 0] for name, xy in points(missing).items()}
    assert scores["all modalities"] == classifier.score(TEST, y) > 0.9
    assert min(scores["only signal"], scores["without noise"]) > 0.9
    assert max(scores["without signal"], scores["only noise"], scores["no modality"]) < 0.45
    assert missing.get_xlabel() == "Accuracy\nhigher is better, chance is 0.333"
    counts = confusion_matrix(y, classifier.predict(TEST))
    drawn = {text.get_position()[::-1]: int(text.get_text()) for text in confusion.texts}
    assert drawn == {(row, column): counts[row, column] for row, column in np.argwhere(counts)}
    assert [label.get_text() for label in confusion.get_yticklabels()] == sorted(NAMES)


def test_a_notebook_shows_a_figure_with_names_as_text_and_no_setting_changes(classifier):
    before = dict(mpl.rcParams)
    figure = plot_predictions(classifier, TEST, NAMES[CLASS[150:]])
    assert Image.open(io.BytesIO(figure._repr_png_())).width > 1000
    names = [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert names and not any(text.get_parse_math() for text in names)
    assert dict(mpl.rcParams) == before


def test_calibration_tells_an_overconfident_model_from_a_calibrated_one():
    x = RNG.normal(size=(8000, 1))
    y = RNG.random(8000) < special.expit(x[:, 0])
    model, gaps = LogisticRegression().fit(x[:4000], y[:4000]), []
    for factor in (1, 5):
        model.coef_ *= factor
        predicted, observed = points(plot_predictions(model, x[4000:], y[4000:]).axes[0])["model"].T
        gaps.append(np.abs(predicted - observed).max())
    assert gaps[0] < 0.07 and gaps[1] > 0.2


def test_residuals_are_in_the_labels_units():
    y = 100 + 10 * VIEWS["signal"] @ [1, -1, 0.5]
    model = MRLNSRegressor("linear").fit(TRAIN, y[:150])
    missing, calibration, residuals = plot_predictions(model, TEST, y[150:] + 5).axes
    assert points(missing)["all modalities"][0, 0] == pytest.approx(5, abs=0.1)
    assert "lower is better" in missing.get_xlabel()
    np.testing.assert_allclose(np.diff(points(calibration)["model"]), 5, atol=0.3)
    np.testing.assert_allclose(residuals.collections[0].get_offsets()[:, 1], 5, atol=0.5)


def test_a_comparison_has_each_score_and_greys_our_controls(classifier):
    y = NAMES[CLASS]
    theirs = LogisticRegression().fit(np.hstack(list(TRAIN.values())), y[:150])
    (axis,) = plot_comparison({"ours": classifier, "theirs": theirs}, TEST, y[150:]).axes
    drawn = {name: xy[0, 0] for name, xy in points(axis).items()}
    expected = classifier.score(TEST, y[150:]), theirs.score(np.hstack(list(TEST.values())), y[150:]), 1 / 3
    assert (drawn["ours"], drawn["theirs"], drawn["chance"]) == pytest.approx(expected)
    assert [axis.lines[index].get_color() for index in (1, 3)] == ["0.5", "C0"]


def test_an_interval_is_students_over_the_groups_however_often_their_rows_repeat():
    errors = RNG.uniform(5, 9, 12)
    x, y, groups = np.zeros((240, 1)), np.repeat(errors, 20), np.arange(240) // 20
    models = {"zero": DummyRegressor(strategy="constant", constant=0).fit(x, y)}
    by_group, by_row = (limits(plot_comparison(models, x, y, groups=g).axes[0], 0) for g in (groups, None))
    assert tuple(by_group) == pytest.approx(tuple(stats.ttest_1samp(errors, 0).confidence_interval()))
    assert np.ptp(by_row) < np.ptp(by_group) / 3


def test_long_names_wrap_without_overlapping(classifier):
    models = {f"net with input_dropout=0.{n}, learning_rate=0.01, epochs=30": classifier for n in range(3)}
    figure = plot_comparison(models, TEST, NAMES[CLASS[150:]])
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert not any(upper.overlaps(lower) for upper, lower in itertools.pairwise(boxes))


def test_mistakes_are_named(classifier):
    y = NAMES[CLASS[150:]]
    for call, words in {
        lambda: plot_audit(classifier.audit(TEST, y)): "audit_modalities",
        lambda: plot_comparison([classifier], TEST, y): "dictionary",
        lambda: plot_comparison({"a": classifier, "b": LinearRegression()}, TEST, y): "both classifiers and",
        lambda: plot_comparison({"a": classifier}, TEST, y[:9]): "inconsistent numbers",
        lambda: plot_predictions("model", TEST, y): "classifier or regressor",
        lambda: plot_predictions(MRLNSClassifier(), TEST, y): "not fitted",
        lambda: plot_predictions(classifier, TEST, CLASS[150:]): "not trained on",
    }.items():
        with pytest.raises(ValueError, match=words):
            call()
