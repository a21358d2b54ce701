"""Applies any scikit-learn scorer to predictions that have been made already."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from mrlns_jax.audit.held_out import HeldOut
from mrlns_jax.audit.subset_models import Predicted

_TITLES = {"roc_auc": "AUC", "r2": "R²", "f1": "F1"}


class _ReplayedValues(RegressorMixin, BaseEstimator):
    """Stands in for a fitted estimator. Its X holds the numbers of stored predictions."""

    def __init__(self, predicted: Predicted, classes: np.ndarray) -> None:
        self.predicted, self.classes = predicted, classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predicted.guess[X]


class _ReplayedClasses(ClassifierMixin, _ReplayedValues):
    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes[self.predicted.guess[X]]

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.predicted.outputs[X]

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        logs = np.log(np.maximum(self.predicted.outputs[X], 1e-300))
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs


class HeldOutScorer:
    """Scores the held-out predictions of all folds together.

    Attributes:
        title: The metric's name in a sentence. It starts with "negative" if scikit-learn has negated a loss.
        constant: The predictions of the best constant: the classes' shares, or the mean or the median.
    """

    def __init__(self, scoring: Any, data: HeldOut) -> None:
        if scoring is None:
            scoring = "r2" if not data.classifies else "roc_auc" if len(data.classes) == 2 else "accuracy"
        if not (isinstance(scoring, str) or callable(scoring)):
            raise ValueError(f"scoring must be one scorer or its name, such as 'roc_auc', not {scoring!r}.")
        self._scorer, self._data, self.title = get_scorer(scoring), data, _title(scoring)
        self._best_constant(data.labels)  # A scorer that does not suit the labels fails before any fit.
        self._labels = data.labels[data.rows]
        self.constant = self._best_constant(self._labels)

    def __call__(self, predicted: Predicted, where: np.ndarray) -> float:
        """Returns the score of the marked predictions, or NaN if they lack a class that it needs."""
        try:
            return self._score(predicted, self._labels, np.flatnonzero(where))
        except ValueError:
            if where.all():
                raise
            return np.nan

    def _best_constant(self, labels: np.ndarray) -> Predicted:
        constants: Any = labels.mean(), np.median(labels)
        if self._data.classifies:
            constants = [np.bincount(labels, minlength=len(self._data.classes)) / len(labels)]
        found = [Predicted.of(np.tile(each, (len(labels), 1))) for each in constants]
        scores = [self._score(each, labels, np.arange(len(labels))) for each in found]
        if not np.isfinite(scores).all():
            raise ValueError("scoring must give a number for a constant prediction, to measure gains from.")
        return found[np.argmax(scores)]

    def _score(self, predicted: Predicted, labels: np.ndarray, rows: np.ndarray) -> float:
        classes = self._data.classes
        kind, y = (_ReplayedClasses, classes[labels]) if self._data.classifies else (_ReplayedValues, labels)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # A constant omits classes.
            return float(self._scorer(kind(predicted, classes), rows, y[rows]))


def _title(scoring: Any) -> str:
    if not isinstance(scoring, str):
        name = getattr(getattr(scoring, "_score_func", scoring), "__name__", "").removesuffix("_score")
        scoring = "neg_" * (getattr(scoring, "_sign", 1) < 0) + (name if name.isidentifier() else "score")
    return _TITLES.get(scoring, scoring.replace("neg_", "negative_").replace("_", " "))
