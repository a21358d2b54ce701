"""The regressor, which fits a model for each of several targets."""

import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, clone

from fit_jax.data.dataset import Dataset
from fit_jax.estimator import all_or_nothing
from fit_jax.fitted import Fitted
from mrlns_jax.estimators import multi_output
from mrlns_jax.estimators.base import SHARED_DOC, MRLNSEstimator, paired
from mrlns_jax.estimators.regions import regions


class MRLNSRegressor(RegressorMixin, MRLNSEstimator):
    __doc__ = f"""Predicts one or more numbers from several modalities.

    {SHARED_DOC}
        estimators_ (dict): If y had several columns, one fitted regressor for each, by the column's name or
            position. They share one split and one preprocessing. Call `transform`, `explain` and `audit` on
            them, since those methods describe one target.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> from mrlns_jax import MRLNSRegressor
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> modalities = {{"body": ["age", "sex", "bmi", "bp"], "blood": "s1:s6"}}
        >>> model = MRLNSRegressor(modalities=modalities, random_state=0).fit(X[:350], y[:350])
        >>> model.predict(X[350:]).shape
        (92,)
        >>> model.score(X[350:], y[350:]) > 0.4
        True
    """

    score = MRLNSEstimator.score

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        known = {"groups": groups, "X_val": X_val, "sample_weight": sample_weight}
        for name in ("estimators_", "history_", "best_epoch_"):
            self.__dict__.pop(name, None)
        if len(targets := multi_output.columns("y", y)) < 2:
            return super().fit(X, y, y_val=y_val, **known)
        held = (
            dict.fromkeys(targets) if y_val is None else multi_output.columns("y_val", y_val, list(targets))
        )
        X, seed = paired(X)[0], self._seed()
        self.estimators_ = {
            name: clone(self).set_params(random_state=seed).fit(X, values, y_val=held[name], **known)
            for name, values in targets.items()
        }
        self._table(X, reset=True)
        self._fitted = next(iter(self.estimators_.values()))._fitted
        return self

    fit.__doc__ = MRLNSEstimator.fit.__doc__

    def predict(self, X: Any) -> np.ndarray:
        """Predicts the value of each row.

        Args:
            X: N rows, in the same form as the training data.

        Returns:
            An array of N values, or of shape N×T if the model was fitted on T targets.
        """
        data = self._encoded(X, every_target=True)
        models = [each._fitted for each in getattr(self, "estimators_", {0: self}).values()]
        outputs = [each.model.outputs(each.weights, data, np.arange(len(data))) for each in models]
        values = [each.model.problem.target.decode(own) for each, own in zip(models, outputs, strict=True)]
        return np.stack(values, axis=1) if len(values) > 1 else values[0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predicts an interval for each row, which holds the true value in `coverage` of the rows.

        That holds for rows like the training rows, separately for each pattern of missing modalities. An
        interval is wider where modalities are missing or the row is hard. It is unbounded if the training
        rows are too few for this coverage.

        Args:
            X: N rows, in the same form as the training data.
            coverage: The share of rows whose interval should hold their value, between 0 and 1.

        Returns:
            An N×2 array of the low and the high ends, or N×T×2 if the model was fitted on T targets.

        Raises:
            ValueError: If the method is not `mrlns_plus`, or the model was saved by release 0.2.
        """
        data = self._encoded(X, every_target=True)
        ends = [
            regions(each._fitted, data, coverage) for each in getattr(self, "estimators_", {0: self}).values()
        ]
        return np.stack(ends, axis=1) if len(ends) > 1 else ends[0]

    def get_weights(self) -> dict[str, Any]:
        """Returns a copy of the model's weights as NumPy arrays.

        Returns:
            A dictionary with the trained `params` and any other `state`, each nested by layer name. With
            several targets, each is nested first by target and then by layer name.
        """
        if not hasattr(self, "estimators_"):
            return super().get_weights()
        weights = {name: each.get_weights() for name, each in self.estimators_.items()}
        return {part: {name: own[part] for name, own in weights.items()} for part in ("params", "state")}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _encoded(self, X: Any, every_target: bool = False, **known: Any) -> Dataset:
        if hasattr(self, "estimators_") and not every_target:
            names = ", ".join(map(repr, self.estimators_))
            raise ValueError(f"This is about one target. Ask `estimators_[name]`, for a name from {names}.")
        return super()._encoded(X, **known)

    def _to_save(self) -> Fitted:
        models = {name: each._fitted for name, each in getattr(self, "estimators_", {}).items()}
        return multi_output.packed(models) if models else self._fitted

    @classmethod
    def _load(cls, path: str | Path, **own_code: Any) -> Self:
        estimator = super()._load(path, **own_code)
        if models := multi_output.unpacked(estimator._fitted):
            copies = {name: copy.copy(estimator) for name in models}
            for name, fitted in models.items():
                copies[name]._fitted = fitted
            estimator.estimators_ = copies
        return estimator
