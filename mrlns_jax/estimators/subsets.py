"""What one fit of `mrlns_plus` tells of held-out rows and of every subset of the modalities."""

import copy
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from sklearn.base import clone

from fit_jax.fitted import Fitted
from fit_jax.plan import Plan
from mrlns_jax.estimators.base import MRLNSEstimator
from mrlns_jax.experts.table import NoModalityWarning


def is_plus(estimator: Any) -> bool:
    return isinstance(estimator, MRLNSEstimator) and estimator._method == "mrlns_plus"


def fold_estimators(
    estimator: Any, X: Any, y: Any, groups: Any, folds: int, sample_weight: Any = None
) -> Iterator[tuple[np.ndarray, Any]]:
    """Fits a clone once, and yields the rows of each fold with an estimator that has not seen them."""
    estimator = clone(estimator).set_params(settings={**(estimator.settings or {}), "plus_folds": folds})
    trials, *_ = estimator._prepared(X, y, groups, weights=sample_weight)
    plan = Plan(trials, shard=estimator.shard)
    trial: Any = plan.trials[0]
    for rows, weights in trial.model.held_out(trial, list(plan.train().values())):
        fold = copy.copy(estimator)
        fold._fitted = Fitted(trial.model, weights, trial.data.encodings, trial.data.layouts)
        yield rows, fold


def subset_predictor(estimator: Any, X: Any) -> Callable[[Collection[str]], np.ndarray]:
    """Returns a cheap function from names of modalities to X's probabilities or values from those alone."""
    data, model = estimator._encoded(X), estimator._fitted.model
    with warnings.catch_warnings(action="ignore", category=NoModalityWarning):
        outputs = model.subset_outputs(estimator._fitted.weights, data)
    target = model.problem.target
    decode = target.probabilities if target.names else target.decode
    return lambda names: decode(outputs(np.array([name in names for name in data.inputs])))
