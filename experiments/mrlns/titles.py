"""The plain titles of `mrlns`'s metrics, with their directions and their chance levels."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from scipy import stats

from fit_jax.metric import Metric

_METRICS = {
    "accuracy": Metric("Accuracy"),
    "balanced_accuracy": Metric("Balanced accuracy"),
    "macro_f1": Metric("Macro F1"),
    "auc": Metric("Area under the ROC curve"),
    "log_loss": Metric("Log loss", "lower"),
    "mae": Metric("Mean absolute error", "lower"),
    "corr": Metric("Correlation"),
    "acc7": Metric("Accuracy in 7 classes"),
    "acc5": Metric("Accuracy in 5 classes"),
    "acc3": Metric("Accuracy in 3 classes"),
    "acc2": Metric("Accuracy of the sign"),
    "f1": Metric("F1 of the sign"),
    "acc2_has_zero": Metric("Accuracy of the sign, with neutral labels"),
    "f1_has_zero": Metric("F1 of the sign, with neutral labels"),
}
_CONDITIONS = {"missing": "with modalities missing", "conflict": "with modalities in conflict"}


def class_chances(labels: np.ndarray) -> dict[str, float]:
    """Returns the best scores that can be had without the inputs, given the class numbers."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    even = dict.fromkeys(["balanced_accuracy", "macro_f1"], 1 / len(shares))
    return {"accuracy": shares.max(), **even, "auc": 0.5, "log_loss": stats.entropy(shares)}


def value_chances(
    labels: np.ndarray, scores: Callable[[np.ndarray], Mapping[str, float]]
) -> dict[str, float]:
    """Returns each metric's best score among constant predictions: the labels' mean and their deciles."""
    constants = {labels.mean(), *np.quantile(labels, np.linspace(0, 1, 11))}
    table = pd.DataFrame([scores(np.full(len(labels), constant)) for constant in constants])
    best = {
        name: column.min() if _METRICS[name].better == "lower" else column.max()
        for name, column in table.filter(_METRICS).dropna(axis=1).items()
    }
    return best | {"corr": 0.0}


def titled(chances: Mapping[str, float], prefix: str = "") -> dict[str, Metric]:
    """Returns every metric with its chance level, under its name after `prefix`."""
    metrics = {name: metric._replace(chance=chances.get(name)) for name, metric in _METRICS.items()}
    for name in ("accuracy", "mae"):
        for condition, words in _CONDITIONS.items():
            metrics[f"{name}_{condition}"] = metrics[name]._replace(title=f"{metrics[name].title} {words}")
    return {prefix + name: metric for name, metric in metrics.items()}
