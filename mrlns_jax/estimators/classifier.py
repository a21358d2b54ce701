"""The classifier."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from fit_jax.data import arrays
from mrlns_jax.estimators.base import SHARED_DOC, MRLNSEstimator
from mrlns_jax.estimators.regions import regions
from mrlns_jax.target import Target


class MRLNSClassifier(ClassifierMixin, MRLNSEstimator):
    __doc__ = f"""Predicts a class from several modalities.

    {SHARED_DOC}
        classes_ (np.ndarray): The class labels, in the order of the columns of `predict_proba`.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> from mrlns_jax import MRLNSClassifier
        >>> X, y = load_wine(return_X_y=True, as_frame=True)
        >>> modalities = {{"chemistry": slice(0, 9), "colour": ["color_intensity", "hue"]}}
        >>> model = MRLNSClassifier(modalities=modalities, random_state=0).fit(X[::2], y[::2])
        >>> model.score(X[1::2], y[1::2]) > 0.9
        True
        >>> model.explain(X[1::2]).columns.tolist()
        ['prediction', 'chemistry_part', 'colour_part', 'chemistry_conflict', 'colour_conflict']
    """

    score = MRLNSEstimator.score

    def predict(self, X: Any) -> np.ndarray:
        """Predicts the class of each row.

        Args:
            X: N rows, in the same form as the training data.

        Returns:
            An array of N labels from `classes_`.
        """
        outputs, target = self._outputs(X)
        return self.classes_[target.decode(outputs)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predicts the probability of each class for each row.

        Args:
            X: N rows, in the same form as the training data.

        Returns:
            An array with N rows, and one column for each class in the order of `classes_`.
        """
        outputs, target = self._outputs(X)
        return target.probabilities(outputs)

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predicts a set of classes for each row, which holds the true class in `coverage` of the rows.

        That holds for rows like the training rows, separately for each pattern of missing modalities. A set
        is empty if the row is harder than all but the hardest few, so that no class is likely enough.

        Args:
            X: N rows, in the same form as the training data.
            coverage: The share of rows whose set should hold their class, between 0 and 1.

        Returns:
            An array of booleans with N rows, and one column for each class in the order of `classes_`.

        Raises:
            ValueError: If the method is not `mrlns_plus`, or the model was saved by release 0.2.
        """
        data = self._encoded(X)
        return regions(self._fitted, data, coverage)

    def _strata(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]!r}. It needs at least two.")
        return numbers

    def _weights(self, y: np.ndarray, given: Any) -> np.ndarray | None:
        weights = super()._weights(y, given)
        if self.class_weight is None:
            return weights
        classes, numbers = np.unique(y, return_inverse=True)
        if self.class_weight == "balanced":  # Before version 1.7, scikit-learn's cannot weigh the rows.
            totals = np.bincount(numbers, weights)
            by_class = totals.mean() / np.where(totals > 0, totals, np.inf)
        else:
            by_class = compute_class_weight(self.class_weight, classes=classes, y=y)
        return arrays.sample_weights(by_class[numbers] * (1 if weights is None else weights), len(y))

    def _target(self, train: np.ndarray) -> Target:
        return Target.of_classes(self.classes_.tolist())
