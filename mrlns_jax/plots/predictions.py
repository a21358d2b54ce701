"""The pictures of one model's predictions: with modalities missing, their calibration, and their errors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats
from sklearn.utils import check_consistent_length

from fit_jax.metric import Metric
from fit_jax.plots import GREY, WIDTH, draw_scores, panels, scores_height, shortened, style
from mrlns_jax.estimators.base import MRLNSEstimator
from mrlns_jax.plots.scoring import classifies, inputs_for, main_metric, per_row
from mrlns_jax.target import Target

HEIGHT = 3.5  # inches

_MAX_BINS, _ROWS_PER_BIN = 10, 20
_MAX_COUNTED, _MAX_NAMED = 12, 30  # classes, for the cells to show counts and the axes to show names
_MAX_POINTS = 2000


@style()
def plot_predictions(model: Any, X: Any, y: Any) -> Figure:
    """Draws how a fitted model predicts held-out rows, in three panels.

    1. The score as modalities go missing: with all, without each, with each alone, and with none. It is the
       accuracy of a classifier, or the mean absolute error of a regressor.
    2. Calibration: rows with similar predictions are pooled, and their mean prediction is drawn against what
       came true, with a 95% interval. A calibrated model lies on the diagonal.
    3. The confusion matrix of a classifier, or the residuals of a regressor.

    Args:
        model: A fitted `MRLNSClassifier` or `MRLNSRegressor`. Any other scikit-learn regressor, or
            classifier with `predict_proba`, gets the last two panels.
        X: Rows that the model was not trained on, in the form that it was fitted on.
        y: The label of each row.

    Returns:
        A Matplotlib figure. A notebook displays it, and its `savefig` method writes it to a file.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> from mrlns_jax import MRLNSClassifier, plot_predictions
        >>> X, y = load_wine(return_X_y=True)
        >>> train, test = ({"first": X[i::2, :6], "second": X[i::2, 6:]} for i in (0, 1))
        >>> model = MRLNSClassifier("linear").fit(train, y[::2])
        >>> figure = plot_predictions(model, test, y[1::2])
        >>> [axis.get_title("left") for axis in figure.axes]
        ['As modalities go missing', 'Calibration', 'Confusion matrix']
    """
    classes, inputs = classifies(model), inputs_for(model, X)
    predicted = model.predict_proba(inputs) if classes else model.predict(inputs)
    if not classes and predicted.size > len(predicted):
        raise ValueError("This draws one target. Give it `model.estimators_[name]`, and that column of y.")
    names, labels = model.classes_.tolist() if classes else [], per_row(X, "y", y)
    check_consistent_length(predicted, labels)
    labels = Target.of_classes(names).numbers(labels) if classes else labels.astype(float)
    drawings = list(prediction_panels(predicted, labels, names).values())
    height = HEIGHT
    if isinstance(model, MRLNSEstimator):
        scores = missing_scores(model.audit(X, y))
        drawings.insert(0, partial(draw_missing, scores=scores, metric=main_metric(labels, classes)))
        height = max(height, scores_height(scores))
    figure, axes = panels(len(drawings), size=(WIDTH, height))
    for draw, axis in zip(drawings, axes, strict=True):
        draw(axis)
    return figure


def prediction_panels(
    predicted: np.ndarray, labels: np.ndarray, names: Sequence[Any]
) -> dict[str, Callable[[Axes], None]]:
    """Returns what draws the calibration, and then the confusion matrix or the residuals, by name.

    With the `names` of classes, `predicted` holds N×K probabilities and `labels` holds class numbers.
    """
    if not names:
        return {
            "calibration": partial(_draw_value_calibration, np.ravel(predicted), labels),
            "residuals": partial(_draw_residuals, np.ravel(predicted), labels),
        }
    return {
        "calibration": partial(_draw_class_calibration, predicted, labels, names),
        "confusion": partial(_draw_confusion, predicted.argmax(axis=1), labels, names),
    }


def missing_scores(ablations: pd.DataFrame) -> dict[str, float]:
    """Orders the scores in an estimator's `audit` table from all modalities to none, and names them."""
    scores = {"all modalities": ablations["all"].iloc[0]}
    if len(ablations) > 1:
        scores |= {f"without {name}": score for name, score in ablations.removed.items()}
    if len(ablations) > 2:  # Of two modalities, one is alone when the other is missing.
        scores |= {f"only {name}": score for name, score in ablations.alone.items()}
    return scores | {"no modality": ablations["none"].iloc[0]}


def draw_missing(axis: Axes, scores: Mapping[str, float], metric: Metric) -> None:
    """Draws the `missing_scores`, each with a line back to the score of all modalities."""
    draw_scores(
        axis, {name: (score, np.nan, np.nan) for name, score in scores.items()}, metric, ["no modality"]
    )
    values = list(scores.values())
    axis.hlines(range(len(values)), values, values[0], GREY, "dotted", linewidth=1, zorder=0)
    axis.set_title("As modalities go missing")


def _binned(predicted: np.ndarray, observed: np.ndarray) -> pd.DataFrame:
    """Pools the rows into bins of about equal size by their prediction. Equal predictions share a bin."""
    count = np.clip(len(predicted) // _ROWS_PER_BIN, 1, _MAX_BINS)
    bins = np.digitize(predicted, np.quantile(predicted, np.arange(1, count) / count))
    table = pd.DataFrame({"x": predicted, "y": observed.astype(float)}).groupby(bins)
    return table.agg(x=("x", "mean"), y=("y", "mean"), error=("y", "sem"), rows=("y", "size"))


def _draw_bins(axis: Axes, bins: pd.DataFrame, low: Any, high: Any) -> None:
    axis.plot(bins.x, bins.y, "o-", markersize=4, linewidth=1, label="model")
    axis.vlines(bins.x, low, high, alpha=0.5)
    axis.axline((bins.x.iloc[0],) * 2, slope=1, color=GREY, linestyle="--", linewidth=1, zorder=0)
    axis.locator_params(nbins=6)
    axis.set_title("Calibration")


def _draw_class_calibration(
    probabilities: np.ndarray, labels: np.ndarray, names: Sequence[Any], axis: Axes
) -> None:
    if len(names) == 2:
        bins, name = _binned(probabilities[:, 1], labels == 1), shortened(names[1], 18)
        axis.set(xlabel=f"Predicted probability of '{name}'", ylabel=f"Share that is '{name}'")
    else:
        bins = _binned(probabilities.max(axis=1), probabilities.argmax(axis=1) == labels)
        axis.set(xlabel="Probability given to the predicted class", ylabel="Share that is right")
    tests = (stats.binomtest(round(each.y * each.rows), each.rows) for each in bins.itertuples())
    _draw_bins(axis, bins, *zip(*(test.proportion_ci(method="wilson") for test in tests), strict=True))
    axis.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))


def _draw_value_calibration(predicted: np.ndarray, labels: np.ndarray, axis: Axes) -> None:
    bins = _binned(predicted, labels)
    half = stats.t.ppf(0.975, bins.rows - 1) * bins.error
    _draw_bins(axis, bins, bins.y - half, bins.y + half)
    axis.set(xlabel="Mean predicted value", ylabel="Mean true value")


def _draw_confusion(guess: np.ndarray, labels: np.ndarray, names: Sequence[Any], axis: Axes) -> None:
    """A cell's shade is its share of the true class, so that the errors on a rare class stand out too."""
    size = len(names)
    counts = np.bincount(labels * size + guess, minlength=size**2).reshape(size, size)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axis.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    if size <= _MAX_COUNTED:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axis.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)
    shown = [shortened(name, 14) for name in names] if size <= _MAX_NAMED else []
    font = 9 if size <= _MAX_COUNTED else 6
    crowded = size * max(map(len, shown), default=0) > 30
    axis.set_xticks(range(len(shown)), shown, fontsize=font, rotation=90 if crowded else 0)
    axis.set_yticks(range(len(shown)), shown, fontsize=font)
    axis.set(title="Confusion matrix", xlabel="Predicted class", ylabel="True class")
    axis.tick_params(length=0)
    axis.spines[:].set_visible(False)


def _draw_residuals(predicted: np.ndarray, labels: np.ndarray, axis: Axes) -> None:
    rows = np.random.default_rng(0).permutation(len(labels))[:_MAX_POINTS]
    axis.scatter(predicted[rows], (labels - predicted)[rows], s=12, alpha=0.5, linewidths=0)
    axis.axhline(0, color=GREY, linestyle="--", linewidth=1)
    axis.set(title="Residuals", xlabel="Predicted value", ylabel="True value − predicted value")
    axis.locator_params(nbins=6)
