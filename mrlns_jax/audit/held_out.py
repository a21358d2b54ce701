"""Models of any subset of the modalities, each fitted without the rows that it is scored on."""

import numbers
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import check_cv
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d

from fit_jax.data import arrays
from fit_jax.data.splits import Split, cross_validation, shared_groups
from fit_jax.data.views import aligned, as_views
from mrlns_jax.audit import views as viewing
from mrlns_jax.audit.views import Sources
from mrlns_jax.estimators.base import MRLNSEstimator
from mrlns_jax.estimators.subsets import fold_estimators, is_plus, subset_predictor

_MIN_PROBABILITY = 1e-4  # A tree's certain mistake would otherwise have an infinite loss.

# From rows and the names of the modalities that it may see, to N×K probabilities or N×1 values.
Model = Callable[[Sources, tuple[str, ...]], np.ndarray]


class Fold(NamedTuple):
    """The `test` rows and their `views`, a `model` that has not seen them, and the constant prediction."""

    test: np.ndarray
    views: Sources
    model: Model
    constant: np.ndarray

    def predict(self, names: Sequence[str], replaced: Sources | None = None) -> np.ndarray:
        """Predicts the test rows from the named modalities. A row with none gets the constant."""
        views, outputs = self.views | (replaced or {}), np.tile(self.constant, (len(self.test), 1))
        if names and len(rows := np.flatnonzero(viewing.present(views, names))):
            with warnings.catch_warnings():
                # A rare level may lie only in this fold, which is no fault of the user's data.
                warnings.filterwarnings("ignore", "Column .* has levels that training had not")
                outputs[rows] = self.model(viewing.rows_of(views, rows), tuple(names))
        return outputs


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class HeldOut:
    """The data of an audit, and its folds. The arguments are those of `audit_modalities`."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, modalities: Any, groups: Any, cv: Any, seed: Any
    ) -> None:
        if not (is_classifier(estimator) or is_regressor(estimator)):
            raise ValueError(f"The audit needs a classifier or a regressor, not {type(estimator).__name__}.")
        self._ours, self.classifies = isinstance(estimator, MRLNSEstimator), is_classifier(estimator)
        if (several := as_views(X)) is not None:
            X, y, groups = several, aligned(several, "y", y), aligned(several, "groups", groups)
        elif modalities is None and self._ours:
            modalities = estimator.modalities
        self.views = viewing.views_of(X, modalities)
        self.names = tuple(self.views)
        arrays.refuse_missing("y", y)
        self._y = column_or_1d(y, dtype=None if self.classifies else float)
        check_consistent_length(self.has(*self.names), self._y)
        self._classes, numbers = np.unique(self._y, return_inverse=True)
        if len(self._classes) < 2:
            raise ValueError(f"y has only one value, {self._classes[0]!r}. It needs at least two.")
        self.labels = numbers if self.classifies else self._y
        self._groups = None if groups is None else arrays.numbered("groups", groups, self._y)
        self.rng = np.random.default_rng(check_random_state(seed).randint(2**31))
        self._cv, self._seed, self._estimator = cv, int(self.rng.integers(2**31)), clone(estimator)
        unseeded = (name for name, value in estimator.get_params().items() if value is None)
        self._estimator.set_params(**{n: self._seed for n in unseeded if n.endswith("random_state")})
        if self._ours:
            self._estimator.set_params(modalities=None)

    def has(self, *names: str) -> np.ndarray:
        return viewing.present(self.views, names)

    def folds(self) -> Iterator[Fold]:
        plus = is_plus(self._estimator)
        splits = self._splits()
        if plus and isinstance(self._cv, numbers.Integral):
            models = self._own_folds(len(splits))
        else:
            models = (
                (split, self._masked(split.train) if plus else self._refitted(split.train))
                for split in splits
            )
        for (train, _, test), model in models:
            yield Fold(test, viewing.rows_of(self.views, test), model, self._constant(train))

    def losses(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns each row's log loss, or its squared error."""
        if not self.classifies:
            return np.square(outputs[:, 0] - self.labels[rows])
        return -np.log(np.maximum(outputs[np.arange(len(rows)), self.labels[rows]], _MIN_PROBABILITY))

    def right(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Marks the correct predictions. In regression, they are on the label's side of the median."""
        if self.classifies:
            return outputs.argmax(axis=1) == self.labels[rows]
        middle = np.median(self.labels)
        return (outputs[:, 0] > middle) == (self.labels[rows] > middle)

    def share(self, gains: np.ndarray, losses: np.ndarray, rows: np.ndarray) -> Interval:
        """Returns Σ gains ÷ Σ losses, with a 95% t interval by the delta method over groups, or else rows."""
        units = np.unique(rows if self._groups is None else self._groups[rows], return_inverse=True)[1]
        ratio, count = gains.sum() / losses.sum(), units.max() + 1
        if count < 2:
            return Interval(ratio, np.nan, np.nan)
        error = np.sqrt(count) * np.bincount(units, gains - ratio * losses).std(ddof=1) / losses.sum()
        half = stats.t.ppf(0.975, count - 1) * error
        return Interval(ratio, ratio - half, ratio + half)

    def _splits(self) -> list[Split]:
        if isinstance(self._cv, numbers.Integral):
            if self._cv < 2:
                raise ValueError(f"cv must be at least 2, not {self._cv}.")
            return cross_validation(self.labels, self.classifies, self._groups, int(self._cv), self._seed)
        pairs = check_cv(self._cv).split(self.labels[:, None], self.labels, self._groups)
        splits = [Split(np.asarray(train), test=np.asarray(test)) for train, test in pairs]
        if self._groups is not None and any(len(shared_groups(split, self._groups)) for split in splits):
            raise ValueError(
                "cv puts a group on both sides of a split. Use GroupKFold, or a number of folds."
            )
        return splits

    def _constant(self, train: np.ndarray) -> np.ndarray:
        if not self.classifies:
            return self.labels[train].mean(keepdims=True)
        counts = np.bincount(self.labels[train], minlength=len(self._classes)) + 0.5
        return counts / counts.sum()

    def _placed(self, outputs: np.ndarray, estimator: Any) -> np.ndarray:
        """Gives a column to every class, even one that the estimator's training rows lacked."""
        if not self.classifies:
            return np.reshape(outputs, (-1, 1))
        whole = np.zeros((len(outputs), len(self._classes)))
        whole[:, np.searchsorted(self._classes, estimator.classes_)] = outputs
        return whole

    def _fit(self, X: Any, rows: np.ndarray) -> Any:
        estimator = clone(self._estimator)
        if self._ours:
            groups = None if self._groups is None else self._groups[rows]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "No training row has")  # A subset hides the others so.
                return estimator.fit(X, self._y[rows], groups=groups)
        if self.classifies and not hasattr(estimator, "predict_proba"):
            estimator = CalibratedClassifierCV(estimator, cv=3, ensemble=False)
        return estimator.fit(X, self._y[rows])

    def _refitted(self, train: np.ndarray) -> Model:
        """Fits a clone for each subset that is asked for, on the rows that have any of its modalities."""
        fitted: dict[tuple[str, ...], Any] = {}

        def given(views: Sources, names: tuple[str, ...]) -> Any:
            if self._ours:  # Keeping every shape lets all subsets share one compilation.
                return {name: x if name in names else viewing.absent(x) for name, x in views.items()}
            return viewing.side_by_side([views[name] for name in names])

        def model(views: Sources, names: tuple[str, ...]) -> np.ndarray:
            rows, X = train[self.has(*names)[train]], given(views, names)
            if len(np.unique(self.labels[rows])) < 2:
                return self._constant(train)
            if names not in fitted:
                fitted[names] = self._fit(given(viewing.rows_of(self.views, rows), names), rows)
            predict = fitted[names].predict_proba if self.classifies else fitted[names].predict
            return self._placed(predict(X), fitted[names])

        return model

    def _masked(self, train: np.ndarray) -> Model:
        """Fits `mrlns_plus` once. It has fusion weights for every subset, so it needs no refit."""
        rows = train[self.has(*self.names)[train]]
        return self._hiding(self._fit(viewing.rows_of(self.views, rows), rows))

    def _own_folds(self, count: int) -> Iterator[tuple[Split, Model]]:
        """Uses the internal folds of `mrlns_plus` as the audit's, so that its experts are fitted once."""
        known = np.flatnonzero(self.has(*self.names))
        groups = None if self._groups is None else self._groups[known]
        for test, fold in fold_estimators(
            self._estimator, viewing.rows_of(self.views, known), self._y[known], groups, count
        ):
            yield Split(np.delete(known, test), test=known[test]), self._hiding(fold)

    def _hiding(self, estimator: Any) -> Model:
        return lambda views, names: self._placed(subset_predictor(estimator, views)(names), estimator)
