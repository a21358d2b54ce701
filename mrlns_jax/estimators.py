"""MRLNS as scikit-learn estimators."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mrlns_jax import columns
from mrlns_jax.audit import COMPONENTS, ablations, complement_figures
from mrlns_jax.backbones.base import Backbone
from mrlns_jax.backbones.encoded import Encoded
from mrlns_jax.config import Config
from mrlns_jax.fitted import Fitted
from mrlns_jax.methods import TERMS
from mrlns_jax.model import Model, averaged, exported
from mrlns_jax.scaling import Scaling, as_modality
from mrlns_jax.target import Target
from sweep_jax import Method, Run, Sweep, shuffled_batches
from sweep_jax.config import check_value, checked
from sweep_jax.devices import Shard
from sweep_jax.runs import hold_out

_DROPOUTS = (0.0, 0.4)
_FEWEST_TO_VALIDATE = 5


@functools.lru_cache(8)
def _builder(method: str, config: Config, target: Target, backbone: Backbone | None) -> Callable[..., Method]:
    """One function for equal models, so that the folds of a cross-validation share a compilation."""

    def build(span: float, **traced: float) -> Method:
        return Model(method, replace(config, **traced), replace(target, span=span), backbone).method()  # type: ignore[arg-type]

    return build


def _refuse_missing(y: Any) -> None:
    """Looks at the labels as given: in an array of names, a NaN has already become the name "nan"."""
    missing = pd.isna(np.asarray(y, object))
    if np.ndim(missing) and missing.any():
        raise ValueError(f"y has a missing label (NaN) in row {np.argwhere(missing)[0, 0]}.")


class _MRLNS(TransformerMixin, BaseEstimator):
    """X is a dictionary of arrays with a row per sample, or one array or DataFrame with `modalities`.

    Features are standardised by the training rows. A row of NaN marks a sample that lacks that modality.

    Args:
        method: `mrlns`, or the controls `net`, `aux` and `pns`.
        modalities: For one table, each modality's columns: names, positions or a slice.
        backbone: `mlp`, `dmd`, `misa` or a `Backbone`. The second and third read N×T×D arrays as sequences.
        network: A Flax module from a batch of one modality to its features, or a dictionary of them by
            modality. The `mlp` backbone reads those features.
        hidden: The hidden widths of the `mlp` backbone and of the heads.
        code_width: The width of its codes.
        input_dropout: The share of features dropped in training. None trains with 0 and 0.4 side by side,
            and keeps the better on the validation rows.
        learning_rate: None is the backbone's own.
        batch_size: None is the backbone's own, or a sixteenth of the rows if that is less.
        epochs: The most to train.
        patience: Training stops this many epochs after the best.
        validation_fraction: The share of rows held out to choose the best epoch. With 0 the last is kept.
        settings: Other settings by the names of the binary's flags, such as `constraint_weight`.
        shard: `batch` gives each device a share of every batch, which suits a large model.
        random_state: Decides the validation rows, the initial weights and the batches.
        verbose: Shows a progress bar.

    Attributes:
        history_: Each term of the loss, and the validation error, by epoch.
        best_epoch_: The epoch whose weights were kept, from 0.
    """

    def __init__(
        self,
        method: str = "mrlns",
        *,
        modalities: Mapping[str, Any] | None = None,
        backbone: str | Backbone = "mlp",
        network: Any = None,
        hidden: Sequence[int] = (64, 32),
        code_width: int = 16,
        input_dropout: float | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        epochs: int = 100,
        patience: int = 20,
        validation_fraction: float = 0.15,
        settings: Mapping[str, Any] | None = None,
        shard: Shard = "runs",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.modalities = modalities
        self.backbone = backbone
        self.network = network
        self.hidden = hidden
        self.code_width = code_width
        self.input_dropout = input_dropout
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.epochs = epochs
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.settings = settings
        self.shard = shard
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Raises `FloatingPointError` if training diverges."""
        _refuse_missing(y)
        config, y = self._config(), validate_data(self, y=y, y_numeric=isinstance(self, RegressorMixin))
        X = self._table(X, reset=True)
        layouts = columns.layouts_of(X, self.modalities)
        inputs = [as_modality(x, config.backbone != "mlp") for x in columns.modalities_of(X, layouts)]
        check_consistent_length(jax.tree.leaves(inputs)[0], y)
        seed = int(check_random_state(self.random_state).randint(2**31))
        truth, strata = self._labels(y)
        train, valid = self._split(strata, seed)
        scalings = [Scaling.fit(name, x, train) for name, x in zip(layouts, inputs, strict=True)]
        target, backbone = self._target(truth[train]), self._backbone(config, list(layouts))
        model = Model(self.method, config, target, backbone)
        if model.backbone.needs_three and len(layouts) != 3:
            raise ValueError(
                f"This backbone needs text, audio and vision, in that order, not {list(layouts)}."
            )

        size = self.batch_size or min(model.recipe.batch_size, max(8, len(train) // 16))
        rates = (
            _DROPOUTS[: 1 if valid is None else None] if self.input_dropout is None else [self.input_dropout]
        )
        batches = shuffled_batches(train, size, seed)
        runs = [Run(f"{r}", seed, batches, {"span": target.span, "input_dropout": r}, valid) for r in rates]
        data = {
            "inputs": tuple(s.apply(x) for s, x in zip(scalings, inputs, strict=True)),
            "label": target.encode(truth),
        }
        build = _builder(self.method, config, Target(target.task, target.classes), backbone)
        sweep = Sweep(
            build,
            data,
            epochs=self.epochs,
            patience=self.patience,
            precision=config.precision,
            shard=self.shard,
        )
        results = sweep.train(runs, progress=self.method if self.verbose else None)
        if not (sound := [result for result in results if result.failure is None]):
            raise FloatingPointError(f"Training failed: {results[0].failure}. Try a lower learning_rate.")
        best = min(sound, key=lambda result: min(result.history.get("validation", [0])))
        self.history_, self.best_epoch_ = best.history, best.best_epoch
        weights, notes = averaged(best.params, best.state), {"layouts": layouts}
        self._fitted = Fitted(self.method, config, target, scalings, weights, None, backbone, notes)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """R_I and then R_S of each modality, side by side. `get_feature_names_out` names the columns."""
        inputs, rows = self._inputs(X)
        return np.hstack(
            jax.tree.leaves(self._fitted.inference.codes(self._fitted.weights, inputs, rows)), dtype=float
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Such as `text_invariant_0` and `text_specific_15`."""
        check_is_fitted(self)
        fitted = self._fitted
        sample = [scaling.apply(np.zeros((1, *scaling.shape))) for scaling in fitted.scalings]
        codes = fitted.inference.codes(fitted.weights, sample, np.arange(1))
        names = [f"{scaling.name}_{component}" for scaling in fitted.scalings for component in COMPONENTS]
        widths = [code.shape[1] for code in jax.tree.leaves(codes)]
        return np.array(
            [f"{n}_{i}" for n, width in zip(names, widths, strict=True) for i in range(width)], object
        )

    def audit(self, X: Any, y: Any) -> pd.DataFrame:
        """Which modalities the model needs, and which would be enough. Give it held-out rows.

        A row per modality has the accuracy, or for values the mean absolute error, with `all` modalities and
        `none`, and with this one `removed`, `shuffled` or left `alone`. A model that has its complement, as a
        loaded one does not, adds each code's PNS with its bounds, and quantiles of δ = ‖R − C‖₂.
        """
        inputs, rows = self._inputs(X)
        _refuse_missing(y)
        fitted, y = self._fitted, np.ravel(y)
        check_consistent_length(rows, y)
        target = fitted.target
        truth = pd.Index(target.names).get_indexer(y) if target.names else y.astype(float)
        if target.names and (truth < 0).any():
            raise ValueError(
                f"y has {y.tolist()[truth.argmin()]!r}, a class that the model was not trained on."
            )

        def score(outputs: np.ndarray) -> float:
            guess = target.decode(outputs)
            return float(np.mean(guess == truth if target.names else np.abs(guess - truth)))

        found = ablations(fitted.inference, fitted.weights, inputs, rows)
        table: dict[str, Any] = {"all": score(found.whole), "none": score(found.nothing)}
        table |= {kind: list(map(score, getattr(found, kind))) for kind in ("removed", "shuffled", "alone")}
        if "complement" in fitted.weights[0]:
            figures = complement_figures(fitted.inference, fitted.weights, inputs, rows, truth)
            table |= {f"{name}_{c}": figures[name][i] for name in figures for i, c in enumerate(COMPONENTS)}
        return pd.DataFrame(table, pd.Index([scaling.name for scaling in fitted.scalings], name="modality"))

    def save(self, path: str | Path) -> None:
        """Writes one file with the preprocessing and what inference needs: no complement and no heads."""
        check_is_fitted(self)
        fitted, params = self._fitted, self.get_params(deep=False) | {"network": None}
        layouts = fitted.notes.get("layouts", {})
        params["modalities"] = self.modalities and {
            m: at["columns"] or at["positions"] for m, at in layouts.items()
        }
        params["backbone"] = fitted.config.backbone
        params["random_state"] = self.random_state if np.isscalar(self.random_state) else None
        seen = {
            name: getattr(self, name)
            for name in ("n_features_in_", "feature_names_in_")
            if hasattr(self, name)
        }
        notes = {**fitted.notes, "params": params, "seen": seen}
        replace(fitted, weights=exported(fitted.weights), notes=notes).save(path)

    @classmethod
    def load(cls, path: str | Path, *, backbone: Backbone | None = None, network: Any = None) -> Self:
        """Reads a file from `save`, or from a run folder's `models/`. It runs no code from the file.

        So a model that was fitted with a `backbone` or `network` of your own needs that again.
        """
        fitted = Fitted.load(path, lacks_code=backbone is None and network is None)
        if (fitted.target.task == "regression") != issubclass(cls, RegressorMixin):
            raise ValueError(
                f"{path} holds a model for {fitted.target.task} labels, which is no {cls.__name__}."
            )
        params = fitted.notes.get("params", {"method": fitted.method, "backbone": fitted.config.backbone})
        estimator = cls(**params | {"network": network, "hidden": fitted.config.hidden})
        estimator.backbone = backbone or estimator.backbone
        names = [scaling.name for scaling in fitted.scalings]
        estimator._fitted = replace(fitted, backbone=estimator._backbone(fitted.config, names))
        for name, value in fitted.notes.get("seen", {}).items():
            setattr(estimator, name, np.array(value, object) if isinstance(value, list) else value)
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _labels(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values or class numbers, and the strata of the validation split."""
        return y.astype(float), np.zeros(len(y), int)

    def _target(self, train: np.ndarray) -> Target:
        return Target.of_values(train)

    def _config(self) -> Config:
        check_value("method", self.method, Literal[tuple(TERMS)])  # type: ignore[misc]
        check_value("validation_fraction", self.validation_fraction, float, "[0, 1)")
        check_value("input_dropout", self.input_dropout, float | None, "[0, 1)")
        for name, kind in {"epochs": int, "patience": int, "batch_size": int | None}.items():
            check_value(name, getattr(self, name), kind)
        own: dict[str, Any] = {"code_width": self.code_width, "learning_rate": self.learning_rate}
        own |= {} if isinstance(self.backbone, Backbone) else {"backbone": self.backbone}
        return checked(Config, **own, hidden=tuple(np.ravel(self.hidden).tolist()), **self.settings or {})

    def _backbone(self, config: Config, names: list[str]) -> Backbone | None:
        if self.network is None:
            return self.backbone if isinstance(self.backbone, Backbone) else None
        encoders = self.network if isinstance(self.network, Mapping) else dict.fromkeys(names, self.network)
        if self.backbone != "mlp" or not set(encoders) <= set(names):
            raise ValueError(f"network needs backbone='mlp', and can only name the modalities {names}.")
        return Encoded(config, [encoders.get(name) for name in names])

    def _split(self, strata: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Every class keeps a training row. Too few rows to tell epochs apart are not held out."""
        rows, firsts = np.arange(len(strata)), np.unique(strata, return_index=True)[1]
        valid = np.setdiff1d(hold_out(rows, strata, self.validation_fraction, seed)[1], firsts)
        return (rows, None) if len(valid) < _FEWEST_TO_VALIDATE else (np.setdiff1d(rows, valid), valid)

    def _table(self, X: Any, reset: bool) -> Any:
        if isinstance(X, Mapping) and not hasattr(X, "toarray"):
            for name in ("n_features_in_", "feature_names_in_") if reset else ():
                self.__dict__.pop(name, None)
            return X
        table = columns.as_table(X)
        by_name = not reset and hasattr(self, "feature_names_in_") and hasattr(table, "columns")
        with warnings.catch_warnings():
            if not (reset or hasattr(self, "n_features_in_")):
                warnings.simplefilter("ignore")  # It was not fitted on a table, so it knows none's names.
            return table if by_name else validate_data(self, table, reset=reset, skip_check_array=True)

    def _inputs(self, X: Any) -> tuple[list[Any], np.ndarray]:
        check_is_fitted(self)
        scalings = self._fitted.scalings
        layouts = {s.name: self._fitted.notes.get("layouts", {}).get(s.name, {}) for s in scalings}
        found = columns.modalities_of(self._table(X, reset=False), layouts)
        inputs = [scaling.apply(x) for scaling, x in zip(scalings, found, strict=True)]
        return inputs, np.arange(len(jax.tree.leaves(inputs)[0]))

    def _outputs(self, X: Any) -> np.ndarray:
        inputs, rows = self._inputs(X)
        return self._fitted.inference.outputs(self._fitted.weights, inputs, rows)


class MRLNSRegressor(RegressorMixin, _MRLNS):
    __doc__ = f"Predicts a value from several modalities.\n\n    {_MRLNS.__doc__}"

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        return self._fitted.target.decode(outputs)


class MRLNSClassifier(ClassifierMixin, _MRLNS):
    __doc__ = f"Predicts a class from several modalities.\n\n    {_MRLNS.__doc__}"

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        return self.classes_[self._fitted.target.decode(outputs)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`."""
        outputs = self._outputs(X)
        return self._fitted.target.probabilities(outputs)

    @classmethod
    def load(cls, path: str | Path, *, backbone: Backbone | None = None, network: Any = None) -> Self:
        estimator = super().load(path, backbone=backbone, network=network)
        estimator.classes_ = np.array(estimator._fitted.target.names)
        return estimator

    def _labels(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]!r}. It needs at least two.")
        return numbers.astype(np.int32), numbers

    def _target(self, train: np.ndarray) -> Target:
        return Target.of_classes(self.classes_.tolist())
