"""The base class of the scikit-learn estimators of both methods."""

import functools
import inspect
import numbers
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, cast

import jax
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fit_jax.data.review import column_kinds
from fit_jax.fitted import Fitted
from fit_jax.model import Family, Trial
from fit_jax.plan import Plan
from fit_jax.settings import with_tuples
from sweep_jax.config import check_value

_SAVED_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "threshold_")
_Fit = TypeVar("_Fit", bound=Callable[..., Any])


def all_or_nothing(fit: _Fit) -> _Fit:
    """Makes a `fit` that raises, or is interrupted, leave the estimator as it was."""

    @functools.wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(_Fit, guarded)


class Estimator(TransformerMixin, BaseEstimator):
    """Fits, saves and loads a model. A subclass turns its parameters and data into the trials to train.

    `_setting_params` names the constructor's parameters that are also settings of the model.
    """

    _family: Family
    _setting_params: Sequence[str]
    _keeps_statistics = False  # whether a network of the user's own may have batch statistics

    @property
    def column_kinds_(self) -> dict[str, dict[str, str]]:
        """For each input, the kind of each column. An input that is not a table gives its own kind."""
        check_is_fitted(self)
        return column_kinds(self._fitted.encodings, self._fitted.layouts)

    def get_weights(self) -> dict[str, Any]:
        """Returns a copy of the model's weights as NumPy arrays.

        Returns:
            A dictionary with the trained `params` and any other `state`, such as batch statistics. Each is a
            dictionary nested by layer name.
        """
        check_is_fitted(self)
        return jax.tree.map(np.array, dict(zip(("params", "state"), self._fitted.weights, strict=True)))

    def save(self, path: str | Path) -> None:
        """Saves the fitted model, for `load` to read.

        The file holds the preprocessing and the weights that inference needs. It holds no pickle or code.

        Args:
            path: The `.npz` file to write.
        """
        check_is_fitted(self)
        params = self.get_params(deep=False) | self._plain_params()
        params["random_state"] = self.random_state if np.isscalar(self.random_state) else None
        seen = {name: getattr(self, name) for name in _SAVED_ATTRIBUTES if hasattr(self, name)}
        params["kinds"] = self.kinds and list(self.kinds.items())  # JSON would turn a position into text.
        fitted = self._to_save()
        replace(fitted, notes={**fitted.notes, "params": params, "seen": seen}).save(path, self._family)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    @classmethod
    def _linen(cls, network: Any) -> Any:
        """Wraps a user's NNX module as a Linen module. Anything else is returned as it is."""
        if "flax.nnx" not in sys.modules:  # It is slow to import, and whoever uses it has done so.
            return network
        from fit_jax.nn.nnx import as_linen

        return as_linen(network, cls._keeps_statistics)

    @property
    def _method(self) -> str:
        """The method that the parameters ask for."""
        return self.method

    def _to_save(self) -> Fitted:
        return self._fitted

    def _plain_params(self) -> dict[str, Any]:
        """Returns JSON-compatible replacements for the parameters that cannot be saved as they are."""
        raise NotImplementedError

    @classmethod
    def _load(cls, path: str | Path, **own_code: Any) -> Self:
        modules = {name: cls._linen(code) for name, code in own_code.items()}
        fitted, estimator = Fitted.load(path, cls._family, **modules), cls()
        settings, known = fitted.model.settings(), estimator.get_params(deep=False)
        params = fitted.notes.get("params") or {n: settings[n] for n in cls._setting_params if n in settings}
        params = with_tuples({name: value for name, value in params.items() if name in known})
        params["kinds"] = dict(params.get("kinds") or {}) or None
        params.setdefault("method", fitted.model.name)
        estimator.__dict__.update(
            params | {name: code for name, code in own_code.items() if code is not None}
        )
        estimator._fitted = fitted
        for name, value in fitted.notes.get("seen", {}).items():
            setattr(estimator, name, np.array(value, object) if isinstance(value, list) else value)
        return estimator

    def _seed(self) -> int:
        """Returns the seed. An integer `random_state` is used as it is, to match the command line."""
        generator = check_random_state(self.random_state)
        given = isinstance(self.random_state, numbers.Integral)
        return int(self.random_state if given else generator.randint(2**31))

    def _changed_settings(self) -> dict[str, Any]:
        """Checks the model's settings, and returns those that differ from their defaults."""
        check_value("method", self._method, Literal[tuple(self._family.models)])  # type: ignore[misc]
        known, signature = self._family.settings(), inspect.signature(type(self)).parameters
        defaults = {name: setting.default for name, setting in known.items()}
        defaults |= {name: signature[name].default for name in self._setting_params}
        given = with_tuples(self._params_as_settings() | dict(self.settings or {}))
        for name in given.keys() - known.keys():
            raise ValueError(f"There is no setting {name!r}. Choose from: {', '.join(known)}.")
        changed = {name: value for name, value in given.items() if not np.array_equal(value, defaults[name])}
        for name, value in changed.items():
            check_value(name, value, known[name].kind, known[name].bounds)
        return changed

    def _params_as_settings(self) -> dict[str, Any]:
        params = {name: getattr(self, name) for name in self._setting_params}
        return params | {"hidden": tuple(np.ravel(self.hidden).tolist())}

    def _fit_best(self, trials: Sequence[Trial], changed: Mapping[str, Any], unused: Sequence[str]) -> None:
        """Trains the trials, and keeps the one with the lowest validation error.

        It warns of the parameters in `unused`, and of any `changed` setting that has no effect on the method.
        """
        trials = [trial._replace(traced=trial.model.numbers() | dict(trial.traced)) for trial in trials]
        plan = Plan(trials, shard=self.shard)
        first = plan.trials[0]
        unused = [*unused, *(name for name in changed if not first.applies(name))]
        if unused:
            warnings.warn(f"These have no effect on {self._method} here: {', '.join(unused)}.", stacklevel=3)
        fitted = plan.fitted(plan.train(progress=self._method if self.verbose else None))
        if all(each.failure for each in fitted):
            raise FloatingPointError(f"Training failed: {fitted[0].failure}. Try a lower learning_rate.")
        self._fitted = min((each for each in fitted if not each.failure), key=_validation_error)
        self.history_ = self._fitted.results[0].history if self._fitted.results else {}
        self.__dict__.update(first.model.attributes(self._fitted.weights, first))


def _validation_error(fitted: Fitted) -> float:
    return sum(min(result.history.get("validation", [0])) for result in fitted.results)
