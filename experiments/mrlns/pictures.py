"""The pictures of `mrlns`'s reports, with their captions. The library draws them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.study import Picture
from experiments.mrlns.verdicts import Audit, advice
from fit_jax.metric import Metric
from fit_jax.plots import WIDTH, panels, scores_height
from mrlns_jax.audit.intervals import Estimate
from mrlns_jax.family import CONTROLS
from mrlns_jax.plots.audit import plot_audit
from mrlns_jax.plots.choice import plot_choice
from mrlns_jax.plots.comparison import comparison_figure
from mrlns_jax.plots.predictions import HEIGHT, draw_missing, missing_scores, prediction_panels

_CAPTIONS = {
    "calibration": "Test rows with similar predictions by {run} are pooled, with a 95% interval. Points on "
    "the diagonal mean that its predictions can be taken at face value.",
    "confusion": "The classes that {run} predicts for the test rows. A cell's shade is its share of the "
    "true class, and everything off the diagonal is a mistake.",
    "residuals": "The errors of {run} on the test rows. A trend, or a spread that changes, shows where it "
    "is less reliable.",
}


def comparison(estimates: Mapping[str, Estimate], name: str, metric: Metric) -> Picture:
    """`estimates` are by method, and `name` is the metric's in `results.csv`."""
    scores = {method: estimate.bounded(name) for method, estimate in estimates.items()}
    controls = [method for method in scores if method in CONTROLS]
    caption = "Each method's test score, in the order of their validation scores. "
    if controls:
        caption += "The grey ones are simple controls. "
    caption += "The dashed line is chance, which is the score of a constant prediction."
    return Picture("comparison", caption, comparison_figure(scores, metric, controls))


def choice(audit: Audit | str, metric: Metric) -> Iterator[Picture]:
    """Yields the picture of score against cost. If it shows the report's `metric`, it has the same chance."""
    if isinstance(audit, Audit) and advice(audit):
        sets = audit.sets
        if metric.chance is not None and sets.metric[0].endswith(metric.title.lower()):
            sets = sets.assign(chance=metric.chance * (1 if metric.better == "higher" else -1))
        caption = (
            "The best set of modalities at each cost, on held-out rows and with 95% intervals. The star is "
            "the cheapest set that is shown to lose under 5% of what all gain over chance, the dashed line."
        )
        yield Picture("choice", caption, plot_choice(sets))


def audit(found: Audit | str) -> Iterator[Picture]:
    """Yields the picture of an audit, unless there is only the reason why it failed."""
    if isinstance(found, Audit):
        caption = (
            "The audit of the modalities, on held-out rows and with 95% intervals. The gain is the "
            "share of a constant prediction's loss that a model removes. A necessary modality holds "
            "something that the others lack, and a sufficient one does about as well alone as all together."
        )
        yield Picture("audit", caption, plot_audit(found.verdicts))


def missing(ablations: pd.DataFrame, metric: Metric, method: str, rows: int) -> Picture:
    """`ablations` is laid out as the table of an estimator's `audit` is."""
    scores = {name: score for name, score in missing_scores(ablations).items() if name != "no modality"}
    figure, (axis,) = panels(1, size=(WIDTH, max(HEIGHT, scores_height(scores))))
    draw_missing(axis, scores, metric)
    caption = (
        f"The mean score of {method} on the {rows:,} test rows, when modalities are taken away after "
        "training. Small differences may be noise. The audit has intervals, and is the better guide to what "
        "the data needs."
    )
    return Picture("missing_modalities", caption, figure)


def predictions(
    predicted: np.ndarray, labels: np.ndarray, classes: Sequence[Any], run: str
) -> Iterator[Picture]:
    """Yields the calibration, and the confusion matrix or the residuals. See `prediction_panels`."""
    for name, draw in prediction_panels(predicted, labels, classes).items():
        figure, (axis,) = panels(1, size=(WIDTH, HEIGHT))
        draw(axis)
        yield Picture(name, _CAPTIONS[name].format(run=run), figure)
