"""Models of any subset of the modalities: one fit of `mrlns_plus`, or else a refit for each subset."""

import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.base import clone, is_classifier

from mrlns_jax.audit import views as viewing
from mrlns_jax.audit.search import Subset
from mrlns_jax.audit.views import Sources
from mrlns_jax.estimators.base import MRLNSEstimator
from mrlns_jax.estimators.subsets import fold_estimators, is_plus, subset_predictor


class Predicted(NamedTuple):
    """N×K probabilities or N×1 values, and what `predict` says of the N rows: a class number or the value."""

    outputs: np.ndarray
    guess: np.ndarray

    @classmethod
    def of(cls, outputs: np.ndarray) -> "Predicted":
        return cls(outputs, outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0].copy())


# Given rows, it returns a function from a subset and the places of the rows that have any of it.
SubsetModel = Callable[[Sources], Callable[[Subset, np.ndarray], Predicted]]


@dataclass(frozen=True)
class SubsetModels:
    """Fits clones of `estimator` on rows of the data. `classes` holds the distinct values of `y`."""

    estimator: Any
    views: Sources
    y: np.ndarray
    classes: np.ndarray
    groups: np.ndarray | None
    has: Callable[..., np.ndarray]

    def on_own_folds(self, count: int) -> Iterator[tuple[np.ndarray, SubsetModel]]:
        """Yields the rows and the model of each of the folds that `mrlns_plus` makes when it is fitted."""
        known = np.flatnonzero(self.has(*self.views))
        X, groups = viewing.rows_of(self.views, known), None if self.groups is None else self.groups[known]
        for test, fold in fold_estimators(self.estimator, X, self.y[known], groups, count):
            yield known[test], self._hiding(fold)

    def on(self, train: np.ndarray) -> SubsetModel:
        """Returns the model of those training rows. A subset is fitted on the rows that have any of it."""
        if is_plus(self.estimator):
            return self._hiding(self._fit(tuple(self.views), train[self.has(*self.views)[train]]))

        @functools.lru_cache(2)
        def fitted(names: Subset) -> Any:
            rows = train[self.has(*names)[train]]
            return self._fit(names, rows) if len(np.unique(self.y[rows])) > 1 else None

        def predict(views: Sources, names: Subset, rows: np.ndarray) -> Predicted:
            if (model := fitted(names)) is None:
                return Predicted.of(np.tile(self.constant(train), (len(rows), 1)))
            return self._predicted(model, self._given(views, names, rows))

        return lambda views: functools.partial(predict, views)

    def constant(self, train: np.ndarray) -> np.ndarray:
        if not is_classifier(self.estimator):
            return self.y[train].mean(keepdims=True)
        counts = np.bincount(np.searchsorted(self.classes, self.y[train]), minlength=len(self.classes)) + 0.5
        return counts / counts.sum()

    def _given(self, views: Sources, names: Subset, rows: np.ndarray) -> Any:
        own = {name: viewing.take(views[name], rows) for name in names}
        if not isinstance(self.estimator, MRLNSEstimator):
            return viewing.side_by_side(list(own.values()))
        # Keeping every shape lets all subsets share one compilation.
        return {m: own[m] if m in own else viewing.absent(viewing.take(x, rows)) for m, x in views.items()}

    def _fit(self, names: Subset, rows: np.ndarray) -> Any:
        model, X = clone(self.estimator), self._given(self.views, names, rows)
        if not isinstance(model, MRLNSEstimator):
            return model.fit(X, self.y[rows])
        with warnings.catch_warnings():
            # A subset hides the other modalities by leaving them empty.
            warnings.filterwarnings("ignore", "No training row has|Modality .* is absent from all")
            return model.fit(X, self.y[rows], groups=None if self.groups is None else self.groups[rows])

    def _hiding(self, model: Any) -> SubsetModel:
        def given(views: Sources) -> Callable[[Subset, np.ndarray], Predicted]:
            predict = subset_predictor(model, views)
            return lambda names, rows: Predicted.of(self._placed(predict(names)[rows], model))

        return given

    def _predicted(self, model: Any, X: Any) -> Predicted:
        """Margins, or else the predicted classes, stand in for the probabilities that a classifier lacks."""
        guess = np.ravel(model.predict(X))
        if not is_classifier(model):
            return Predicted.of(guess.astype(float)[:, None])
        if hasattr(model, "predict_proba"):
            outputs = model.predict_proba(X)
        elif hasattr(model, "decision_function"):
            margins = model.decision_function(X)
            outputs = special.softmax(margins if margins.ndim > 1 else np.c_[0 * margins, margins], axis=1)
        else:
            outputs = guess[:, None] == model.classes_
        return Predicted(self._placed(outputs, model), np.searchsorted(self.classes, guess))

    def _placed(self, outputs: np.ndarray, model: Any) -> np.ndarray:
        """Gives a column to every class, even one that the model's training rows lacked."""
        if not is_classifier(model):
            return np.reshape(outputs, (-1, 1))
        whole = np.zeros((len(outputs), len(self.classes)))
        whole[:, np.searchsorted(self.classes, model.classes_)] = outputs
        return whole
