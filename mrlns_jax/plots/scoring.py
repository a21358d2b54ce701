"""What the pictures of fitted estimators share: their held-out rows, and the score that they show."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import column_or_1d

from fit_jax.data import arrays
from fit_jax.data.names import aligned
from fit_jax.data.views import as_views
from fit_jax.metric import Metric
from mrlns_jax.audit import views
from mrlns_jax.estimators.base import MRLNSEstimator


def classifies(model: Any) -> bool:
    """Returns whether a model predicts classes, and refuses one that predicts neither classes nor values."""
    if not (hasattr(model, "__sklearn_tags__") and (is_classifier(model) or is_regressor(model))):
        raise ValueError(f"This needs a fitted classifier or regressor, not {type(model).__name__}.")
    return is_classifier(model)


def per_row(X: Any, name: str, values: Any) -> np.ndarray:
    """Returns a value for each row, in the order in which an estimator predicts the rows of X."""
    if (several := as_views(X)) is not None:
        values = aligned(several, name, values)
    arrays.refuse_missing(name, values)
    return column_or_1d(values)


def inputs_for(model: Any, X: Any) -> Any:
    """An estimator that is not ours gets a dictionary's modalities side by side, as it does in the audit."""
    if isinstance(model, MRLNSEstimator) or as_views(X) is None:
        return X
    return views.side_by_side(list(views.views_of(X, None).values()))


def row_scores(guess: np.ndarray, labels: np.ndarray, classes: bool) -> np.ndarray:
    """Returns each row's part in the `main_metric`: whether it is right, or its absolute error."""
    return (guess == labels).astype(float) if classes else np.abs(guess - labels.astype(float))


def main_metric(labels: np.ndarray, classes: bool) -> Metric:
    """Returns the accuracy or the mean absolute error. Chance is the best constant prediction's score."""
    if classes:
        return Metric("Accuracy", "higher", pd.Series(labels).value_counts(normalize=True).max())
    values = labels.astype(float)
    return Metric("Mean absolute error", "lower", np.abs(values - np.median(values)).mean())
