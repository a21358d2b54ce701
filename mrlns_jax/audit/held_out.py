"""An audit's data and folds, and the predictions of each subset of the modalities for unseen rows."""

import contextlib
import functools
import numbers
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import check_cv
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight

from fit_jax.data import arrays
from fit_jax.data.copies import together
from fit_jax.data.names import aligned
from fit_jax.data.splits import Split, cross_validation, shared_groups
from fit_jax.data.views import as_views
from mrlns_jax.audit import views as viewing
from mrlns_jax.audit.restacking import restacked
from mrlns_jax.audit.search import Subset
from mrlns_jax.audit.subset_models import Predicted, SubsetModel, SubsetModels
from mrlns_jax.audit.uncertainty import Units
from mrlns_jax.audit.views import Sources
from mrlns_jax.estimators.base import MRLNSEstimator
from mrlns_jax.estimators.subsets import is_plus
from mrlns_jax.plus.fusion import shared_sizes

_KEPT_VALUES = 2**25  # of the predictions that are remembered


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """A rare level may lie only in one fold, which is no fault of the user's data."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Column .* has levels that training had not")
        yield


class Fold(NamedTuple):
    """The `test` rows, a `model` that has not seen them, and the constant prediction."""

    test: np.ndarray
    model: SubsetModel
    constant: np.ndarray

    def predictor(self, views: Sources) -> Callable[[Subset], Predicted]:
        """Returns a function that predicts rows from a subset. A row with none of it gets the constant."""
        present = {name: viewing.present(x) for name, x in views.items()}
        with _quietly():
            model, count = self.model(views), len(next(iter(present.values())))

        def predict(names: Subset) -> Predicted:
            found = Predicted.of(np.tile(self.constant, (count, 1)))
            if len(rows := np.flatnonzero(np.any([present[name] for name in names], axis=0))):
                with _quietly():
                    found.outputs[rows], found.guess[rows] = model(names, rows)
            return found

        return predict


class HeldOut:
    """The arguments are those of `audit_modalities`. Nothing is fitted until a prediction is asked for.

    Attributes:
        views, names: The modalities.
        classes: The distinct labels.
        labels: Each row's class number or value.
        predicted: A function from a subset to the held-out predictions of `rows`.
    """

    def __init__(
        self, estimator: Any, X: Any, y: Any, modalities: Any, groups: Any, cv: Any, seed: Any
    ) -> None:
        if not (
            hasattr(estimator, "__sklearn_tags__") and (is_classifier(estimator) or is_regressor(estimator))
        ):
            raise ValueError(f"The audit needs a classifier or a regressor, not {type(estimator).__name__}.")
        ours, self.classifies = isinstance(estimator, MRLNSEstimator), is_classifier(estimator)
        if (several := as_views(X)) is not None:
            X = several
        elif modalities is None and ours:
            modalities = estimator.modalities
        y, groups = aligned(X, "y", y), aligned(X, "groups", groups)
        kinds = (ours and estimator.kinds) or {}
        numbered = not all(isinstance(key, str) for key in kinds)
        self.views = viewing.views_of(X, modalities, numbered)
        self.names, self._present = tuple(self.views), {m: viewing.present(x) for m, x in self.views.items()}
        arrays.refuse_missing("y", y)
        y = column_or_1d(y, dtype=None if self.classifies else float)
        check_consistent_length(self.has(*self.names), y)
        self.classes, codes = np.unique(y, return_inverse=True)
        if len(self.classes) < 2:
            raise ValueError(f"y has only one value, {self.classes[0]!r}. It needs at least two.")
        self.labels = codes if self.classifies else y
        self._given_groups = None if groups is None else arrays.numbered("groups", groups, y)
        self._groups = together(self.views.values(), self._given_groups, kinds)
        self.rng = np.random.default_rng(check_random_state(seed).randint(2**31))
        self._cv, self._seed, estimator = cv, int(self.rng.integers(2**31)), clone(estimator)
        unseeded = [name for name, value in estimator.get_params().items() if value is None]
        estimator.set_params(**{name: self._seed for name in unseeded if name.endswith("random_state")})
        if ours:
            estimator.set_params(modalities=None)
        self._models = SubsetModels(estimator, self.views, y, self.classes, self._groups, self.has)
        kept = _KEPT_VALUES // (len(y) * (len(self.classes) + 1 if self.classifies else 2))
        self.predicted = functools.lru_cache(max(kept, 2))(self._predicted)

    def has(self, *names: str) -> np.ndarray:
        """Marks the rows that have any of the named modalities."""
        return np.asarray(np.any([self._present[name] for name in names], axis=0))

    @functools.cached_property
    def folds(self) -> list[Fold]:
        splits, models = self._splits(), self._models
        if is_plus(models.estimator) and isinstance(self._cv, numbers.Integral):
            every = np.arange(len(self.labels))
            found = models.on_own_folds(len(splits))
            return [Fold(test, model, models.constant(np.delete(every, test))) for test, model in found]
        return [Fold(test, models.on(train), models.constant(train)) for train, _, test in splits]

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """The test rows of each fold in turn."""
        return np.concatenate([fold.test for fold in self.folds])

    @functools.cached_property
    def units(self) -> Units:
        folds = np.repeat(np.arange(len(self.folds)), [len(fold.test) for fold in self.folds])
        return Units(self.rows if self._groups is None else self._groups[self.rows], folds)

    @functools.cached_property
    def _predictors(self) -> list[Callable[[Subset], Predicted]]:
        return [fold.predictor(viewing.rows_of(self.views, fold.test)) for fold in self.folds]

    def _predicted(self, names: Subset) -> Predicted:
        each = [predict(names) for predict in self._predictors]
        found = Predicted(*(np.concatenate(parts) for parts in zip(*each, strict=True)))
        if not (is_plus(estimator := self._models.estimator) and len(names) in shared_sizes(len(self.names))):
            return found
        weights = compute_sample_weight(estimator.class_weight, self._models.y)
        outputs = [found.outputs, *(self.predicted((name,)).outputs for name in names)]
        return Predicted.of(restacked(outputs, self.labels[self.rows], weights[self.rows], self.units.parts))

    def _splits(self) -> list[Split]:
        if isinstance(self._cv, numbers.Integral):
            if self._cv < 2:
                raise ValueError(f"cv must be at least 2, not {self._cv}.")
            return cross_validation(self.labels, self.classifies, self._groups, int(self._cv), self._seed)
        given, copies = self._given_groups, self._groups
        pairs = check_cv(self._cv).split(self.labels[:, None], self.labels, given)
        splits = [Split(np.asarray(train), test=np.asarray(test)) for train, test in pairs]
        if given is not None and any(len(shared_groups(split, given)) for split in splits):
            raise ValueError(
                "cv puts a group on both sides of a split. Use GroupKFold, or a number of folds."
            )
        if copies is None:
            return splits
        # The user's splits know nothing of identical rows, so the copies of a test row leave the training.
        return [Split(train[~np.isin(copies[train], copies[test])], test=test) for train, _, test in splits]
