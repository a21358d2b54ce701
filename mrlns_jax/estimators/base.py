"""What the classifier and the regressor share."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from fit_jax.data import arrays
from fit_jax.data.copies import together
from fit_jax.data.dataset import Dataset, Input, inputs_of
from fit_jax.data.forms import as_named
from fit_jax.data.layouts import layouts_of
from fit_jax.data.names import aligned, column_names, row_names
from fit_jax.data.review import warn_of_suspects
from fit_jax.data.splits import Split, validation_split
from fit_jax.data.views import as_views
from fit_jax.estimator import Estimator, all_or_nothing
from fit_jax.model import Trial
from mrlns_jax import transcripts
from mrlns_jax.audit.ablations import ablations
from mrlns_jax.backbones.base import Backbone
from mrlns_jax.family import FAMILY, grid_kind
from mrlns_jax.inputs import in_model_order, with_padded_sequences
from mrlns_jax.methods import METHODS
from mrlns_jax.plus.model import Plus
from mrlns_jax.target import Target
from mrlns_jax.training.predictor import Problem
from sweep_jax.config import check_value
from sweep_jax.devices import Shard

_DROPOUTS = (0.0, 0.4)
_VALIDATION_FRACTION = 0.15

# The part of the docstring that the classifier and the regressor share. It ends inside "Attributes".
SHARED_DOC = """A modality is one source of information about each sample, such as its text or its audio.
    X is either a dictionary or list with one entry for each modality, or one table whose columns the
    parameter `modalities` divides. A table or modality may be an array, a sparse matrix, or a pandas or
    Polars DataFrame with numbers, categories, dates, text, image paths and empty cells. All preprocessing is
    fitted on the training rows. If all of a modality's cells in a row are empty, that sample lacks it.

    Args:
        method: What to train. The default is `mrlns_plus`, an ensemble that copes with missing and
            conflicting modalities, or `mrlns` if you give a `backbone` or a `network`. `mrlns` is the paper's
            method, and `net`, `aux` and `pns` leave out parts of its loss. It may also be a published
            baseline such as `lmf`, or one of the simple models (the controls) `constant`, `linear`, `late`,
            `trees` and `boosting`.
        modalities: If X is one table, a dictionary from each modality's name to its columns. Columns may be
            given as names, patterns such as `"gene_*"`, positions or a slice.
        kinds: A dictionary that overrides the inferred kind of a modality or a column. A modality is a
            `vector`, `sequence`, `image` or `table`. A column is a `number`, `boolean`, `category`, `date`,
            `date:FORMAT`, `text`, `text:ENCODER`, `image` or `id`, which is left out. If a modality is given
            a column's kind, all of its columns get that kind.
        backbone: The network that the paper's methods train: `mlp` (the default), `dmd`, `misa` or your own
            `Backbone`. `dmd` and `misa` read an N×T×D array as N sequences of T steps.
        network: Your own encoder, which the `mlp` backbone reads its features from. It is a Flax Linen or NNX
            module that maps a batch of one modality to features, or a dictionary of such modules by modality.
        hidden: The widths of the hidden layers in the `mlp` backbone and in the auxiliary heads.
        code_width: The width of each code (vector of learned features) in the `mlp` backbone.
        input_dropout: The fraction of input features that are dropped in training. None trains with both 0
            and 0.4, and keeps the model that does better on the validation rows.
        learning_rate: Adam's learning rate. None uses the backbone's default.
        batch_size: The number of rows in a batch. None uses the backbone's default, or about a sixteenth of
            the rows if that is smaller.
        epochs: The largest number of epochs to train for.
        patience: Training stops after this many epochs without a better validation error. If this is left at
            20 and your own `Backbone` has a `recipe`, the recipe's patience is used.
        validation_fraction: The fraction of rows that are held out to choose the best epoch. With 0, the last
            epoch is kept. `mrlns_plus` and the controls cross-validate instead, and train on every row.
        class_weight: For a classifier, `balanced` or a dictionary from classes to weights. These weights are
            multiplied by the `sample_weight` of `fit`.
        settings: A dictionary of further hyperparameters, such as `{"constraint_weight": 0.5}`. The keys are
            the names of the model flags that `mrlns --help` lists.
        shard: How several devices share the work. `runs` gives each device whole training runs. `batch` gives
            each device a part of every batch, which suits a large model.
        random_state: The seed of the validation split, the initial weights and the order of the batches.
        verbose: Whether to show a progress bar.

    Attributes:
        column_kinds_ (dict): For each modality, the kind that each of its columns was read as.
        history_ (dict): Each term of the loss, and the validation error, for every epoch. A loaded model
            does not have it.
        best_epoch_ (int): The epoch whose weights were kept, counted from 0. A loaded model does not have it.
        n_features_in_ (int): The number of columns of X, if X was one table.
        feature_names_in_ (np.ndarray): The names of those columns, if the table had names."""


def paired(X: Any, **per_row: Any) -> tuple[Any, ...]:
    """Joins X by index if it is several DataFrames, and puts each per-row argument in the same order."""
    X = as_named(X) if (views := as_views(X)) is None else views
    return X, *(aligned(X, name, values) for name, values in per_row.items())


def _as_values(name: str, labels: Any) -> np.ndarray:
    """Returns a regressor's labels as floats."""
    if (kind := np.asarray(labels).dtype.kind) in "mM":
        unit = (
            "a duration, such as y.dt.total_seconds()"
            if kind == "m"
            else "a date, such as the days since one"
        )
        raise ValueError(f"{name} must be numbers, so that predictions have a unit. Give those of {unit}.")
    try:
        return np.asarray(labels).astype(float) if kind in "OUS" else np.asarray(labels)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers ({error}). For classes, use MRLNSClassifier.") from error


def _batch_size(rows: int) -> int:
    """Returns the default batch size: a sixteenth of the rows, rounded down to 8, 12, 16, 24, 32 and so on.

    The sizes are rounded because JAX compiles a new program for each one.
    """
    sixteenth = max(8, rows // 16)
    return sixteenth - sixteenth % (1 << (sixteenth.bit_length() - 2))


def _has_codes(estimator: Any) -> bool:
    """Returns whether the method has a code for each modality. Baselines and controls do not."""
    return not isinstance(estimator.method, str) or estimator.method in (*METHODS, "mrlns_plus")


class MRLNSEstimator(Estimator):
    """The base class of `MRLNSClassifier` and `MRLNSRegressor`, whose docstrings list the parameters."""

    _family, _keeps_statistics = FAMILY, True
    _setting_params = (
        *("backbone", "hidden", "code_width", "input_dropout"),
        *("learning_rate", "batch_size", "epochs", "patience"),
    )

    def __init__(
        self,
        method: str | None = None,
        *,
        modalities: Mapping[str, Any] | None = None,
        kinds: Mapping[str, str] | None = None,
        backbone: str | Backbone | None = None,
        network: Any = None,
        hidden: Sequence[int] = (64, 32),
        code_width: int = 16,
        input_dropout: float | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        epochs: int = 100,
        patience: int = 20,
        validation_fraction: float = _VALIDATION_FRACTION,
        class_weight: str | Mapping[Any, float] | None = None,
        settings: Mapping[str, Any] | None = None,
        shard: Shard = "runs",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.modalities = modalities
        self.kinds = kinds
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
        self.class_weight = class_weight
        self.settings = settings
        self.shard = shard
        self.random_state = random_state
        self.verbose = verbose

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
        """Trains the model on the rows of X and their labels.

        Args:
            X: The training data: a dictionary or list of modalities, a `Views`, or one table.
            y: The label of each row.
            groups: The group of each row, such as its patient or speaker. The rows of one group always stay
                on the same side of a validation split or fold. So do identical rows, and without `groups`
                those that share an id.
            X_val: Validation rows in the same form as X, to use instead of holding out a part of X. They
                choose a network's best epoch and a control's hyperparameters. For `mrlns_plus`, they help to
                fit the weights that combine its base models.
            y_val: The labels of `X_val`.
            sample_weight: The weight of each row of X. A row with weight 0 is left out.

        Returns:
            The fitted estimator.

        Raises:
            FloatingPointError: If training diverges.
        """
        self._fit_best(*self._prepared(X, y, groups, X_val, y_val, sample_weight))
        if (classes := getattr(self, "classes_", np.array([]))).dtype.kind in "mM":  # JSON has no such type.
            self._fitted = replace(
                self._fitted, notes={**self._fitted.notes, "class type": str(classes.dtype)}
            )
        self.best_epoch_ = next((result.best_epoch for result in self._fitted.results), 0)
        return self

    def explain(self, X: Any) -> pd.DataFrame:
        """Shows how much each modality contributed to each prediction of `mrlns_plus`.

        Args:
            X: The rows to explain, in the same form as the training data.

        Returns:
            A DataFrame with one row for each row of X. It has the `prediction`, and two columns for each
            modality. `NAME_part` is the modality's contribution to the predicted value, or to the
            log-probability of the predicted class. The contributions of a row add up to that output minus
            the output with no modality. `NAME_conflict` is the probability that the modality is corrupt
            or belongs to another sample. Both columns are 0 where the modality is missing.

        Raises:
            ValueError: If the method is not `mrlns_plus`.
        """
        X = self._table(X, reset=False)
        data, model = self._encoded(X), self._fitted.model
        if not isinstance(model, Plus):
            raise ValueError(f"explain needs the method 'mrlns_plus', and this model is '{model.name}'.")
        table = {"prediction": self.predict(X)}
        for kind, values in zip(("part", "conflict"), model.explain(self._fitted.weights, data), strict=True):
            table |= {f"{name}_{kind}": column for name, column in zip(data.inputs, values.T, strict=True)}
        return pd.DataFrame(table, index=row_names(X))

    def transform(self, X: Any) -> np.ndarray:
        """Returns the codes (the learned features) of every modality, side by side.

        The paper's methods give each modality two codes: an invariant one for what it shares with the other
        modalities, and a specific one for the rest. `mrlns_plus` gives each modality one code, which is the
        hidden layer of the network of its first fold. Baselines and controls do not have this method.

        Args:
            X: N rows, in the same form as the training data.

        Returns:
            An array with N rows, whose columns `get_feature_names_out` names. For the paper's methods on M
            modalities, its shape is N×(2·M·`code_width`).
        """
        data = self._encoded(X)
        return np.hstack(self._fitted.model.codes(self._fitted.weights, data), dtype=float)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fits the model, and returns the codes of the same rows.

        Args:
            X: The training data, as for `fit`.
            y: The label of each row.
            **fit_params: Further arguments of `fit`.

        Returns:
            The result of `transform(X)`.
        """
        return self.fit(X, y, **fit_params).transform(X)

    @available_if(_has_codes)
    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Returns the names of the columns of `transform`.

        Args:
            input_features: Ignored. It is accepted for compatibility with scikit-learn.

        Returns:
            An array of names, such as `text_invariant_0`.
        """
        check_is_fitted(self)
        fitted = self._fitted
        blank = Dataset({e.name: Input(e.blank(), "") for e in fitted.encodings})
        names = [
            f"{encoding.name}_{component}"
            for encoding in fitted.encodings
            for component in fitted.model.code_names
        ]
        codes = zip(names, fitted.model.codes(fitted.weights, blank), strict=True)
        return np.array([f"{name}_{i}" for name, code in codes for i in range(code.shape[1])], object)

    def audit(self, X: Any, y: Any) -> pd.DataFrame:
        """Scores this fitted model with each modality taken away.

        This shows what one trained model relies on. To learn which modalities the data itself needs, use
        `audit_modalities`, which refits the model and gives confidence intervals.

        Args:
            X: Rows that the model was not trained on.
            y: Their labels.

        Returns:
            A DataFrame with one row for each modality. The scores are accuracies for a classifier, and mean
            absolute errors for a regressor. The columns `all` and `none` score the model with every
            modality and with none. The columns `removed`, `shuffled` and `alone` score it without this
            modality, with another row's in its place, and with this modality only. The methods `pns` and
            `mrlns` add each code's probability of necessity and sufficiency (`pns_…`), and quantiles of
            the distance between the code and its complement (`delta_…`). A loaded model lacks these two
            groups of columns, because the complement is not saved.
        """
        X, y = paired(X, y=y)
        arrays.refuse_missing("y", y)
        labels = np.ravel(y).astype(float) if isinstance(self, RegressorMixin) else np.ravel(y)
        data, target = self._encoded(X, labels=labels), self._fitted.model.problem.target
        rows, truth = np.arange(len(data)), target.numbers(labels)
        check_consistent_length(rows, truth)

        def score(outputs: np.ndarray) -> float:
            guess = target.decode(outputs)
            return float(np.mean(guess == truth if target.names else np.abs(guess - truth)))

        return pd.DataFrame(
            ablations(self._fitted, data, rows, score), pd.Index(data.inputs, name="modality")
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Scores the predictions for X, as scikit-learn's estimators do.

        Args:
            X: The rows to score, in the same form as the training data.
            y: Their labels.
            sample_weight: The weight of each row.

        Returns:
            The accuracy for a classifier, and R² for a regressor.
        """
        X, y, sample_weight = paired(X, y=y, sample_weight=sample_weight)
        mixin: Any = RegressorMixin if isinstance(self, RegressorMixin) else ClassifierMixin
        return mixin.score(self, X, y, sample_weight)

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        backbone: Backbone | None = None,
        network: Any = None,
        bert: str | Path | None = None,
    ) -> Self:
        """Loads a fitted model. The file holds no code, and loading it runs none.

        Args:
            path: A file that `save` wrote, or one from the `models/` of a run folder.
            backbone: Your own `Backbone`, if the model was fitted with one.
            network: Your own encoder, if the model was fitted with one.
            bert: For a sentiment model that reads transcripts, the name or the folder of its BERT. It is
                needed only if that BERT is no longer where it was in training.

        Returns:
            The fitted estimator.

        Raises:
            ValueError: If a classifier is asked to load a regressor's file, or the other way round.
        """
        estimator = cls._load(path, backbone=backbone, network=network)
        if bert is not None:
            estimator._fitted = replace(
                estimator._fitted, notes={**estimator._fitted.notes, "bert_name": str(bert)}
            )
        target = estimator._fitted.model.problem.target
        if (target.task == "regression") != issubclass(cls, RegressorMixin):
            raise ValueError(f"{path} holds a model for {target.task} labels, which is not a {cls.__name__}.")
        if isinstance(estimator.class_weight, tuple):
            estimator.class_weight = dict(estimator.class_weight)
        if target.names:
            estimator.classes_ = np.array(target.names, estimator._fitted.notes.get("class type"))
        return estimator

    @property
    def _method(self) -> str:
        if self.method is not None:
            return self.method
        has_network = self.backbone is not None or self.network is not None
        return "mrlns" if has_network or "backbone" in (self.settings or {}) else "mrlns_plus"

    def _prepared(
        self, X: Any, y: Any, groups: Any = None, X_val: Any = None, y_val: Any = None, weights: Any = None
    ) -> tuple[list[Trial], dict[str, Any], list[str]]:
        """Returns the trials, the changed settings, and the other parameters that have no effect."""
        changed, seed = self._changed_settings(), self._seed()
        check_value("validation_fraction", self.validation_fraction, float, "[0, 1)")
        if (X_val is None) != (y_val is None):
            raise ValueError("Give both X_val and y_val, or neither.")
        X, y, groups, weights = paired(X, y=y, groups=groups, sample_weight=weights)
        holds_out = X_val is None and FAMILY.models[self._method].needs_validation  # type: ignore[attr-defined]
        data = self._dataset(X, y, groups, weights, changed)
        counted = np.arange(len(data)) if data.weights is None else np.flatnonzero(data.weights)
        strata, share = self._strata(data.labels)[counted], self.validation_fraction if holds_out else 0
        split = validation_split(strata, share, seed, None if data.groups is None else data.groups[counted])
        data = replace(data, split=Split(*(counted[rows] for rows in split)))
        own_backbone = self.backbone if isinstance(self.backbone, Backbone) else None
        if own_backbone and self._method in METHODS:
            data = with_padded_sequences(data, self.kinds or {})
        warn_of_suspects(data, classes=isinstance(self, ClassifierMixin))
        data = data.encoded()
        target = self._target(data.labels[data.split.train])
        if X_val is not None:
            data = data.validated_on(self._validation_rows(X_val, y_val, data, target))

        problem = Problem(target, tuple(data.inputs), own_backbone, self._linen(self.network))
        unused = {
            "backbone": own_backbone is not None and self._method not in METHODS,
            "network": self.network is not None and self._method not in METHODS,
            "validation_fraction": self.validation_fraction not in (_VALIDATION_FRACTION, 0)
            and not holds_out,
            "class_weight": self.class_weight is not None and not target.names,
        }
        return self._trials(changed, problem, data, seed), changed, [name for name in unused if unused[name]]

    def _dataset(self, X: Any, y: Any, groups: Any, weights: Any, changed: Mapping[str, Any]) -> Dataset:
        arrays.refuse_missing("y", y)
        y = validate_data(self, y=y)
        y = y.astype(f"{y.dtype.kind}8[ns]") if y.dtype.kind in "mM" else y  # These are saved as integers.
        y = validate_data(self, y=_as_values("y", y)) if isinstance(self, RegressorMixin) else y
        X = self._table(X, reset=True)
        layouts, grids = layouts_of(X, self.modalities), grid_kind(self._method, changed)
        if grids == "sequence" or getattr(self.backbone, "needs_three", False):
            layouts = {name: layouts[name] for name in in_model_order(list(layouts))}
        inputs = inputs_of(arrays.modalities_of(X, layouts), self.kinds or {}, grids, layouts)
        check_consistent_length(np.arange(X.shape[0]), y)
        groups = None if groups is None else arrays.numbered("groups", groups, y)
        groups = together([each.values for each in inputs.values()], groups, self.kinds or {})
        return Dataset(inputs, labels=y, groups=groups, weights=self._weights(y, weights))

    def _weights(self, y: np.ndarray, given: Any) -> np.ndarray | None:
        return None if given is None else arrays.sample_weights(given, len(y))

    def _validation_rows(self, X_val: Any, y_val: Any, data: Dataset, target: Target) -> Dataset:
        """Encodes the user's validation rows as a dataset.

        Each row gets the mean weight of the training rows, or with `class_weight` the mean in its class.
        """
        X_val, y_val = paired(X_val, y_val=y_val)
        arrays.refuse_missing("y_val", y_val)
        labels = column_or_1d(y_val, dtype=None if target.names else float)
        values = arrays.modalities_of(self._table(X_val, reset=False), data.layouts)
        rows = Dataset({name: Input(x, "") for name, x in values.items()}, labels=labels).encoded(
            data.encodings
        )
        check_consistent_length(np.arange(len(rows)), target.numbers(labels))
        if data.weights is None:
            return rows
        weights = np.full(len(rows), data.weights[data.split.train].mean())
        if target.names and self.class_weight is not None:
            totals = np.bincount(numbers := target.numbers(data.labels), data.weights)
            weights = (totals / np.bincount(numbers))[target.numbers(labels)]
        return replace(rows, weights=weights)

    def _strata(self, y: np.ndarray) -> np.ndarray:
        return np.zeros(len(y), int)

    def _target(self, train: np.ndarray) -> Target:
        return Target.of_values(train.astype(float))

    def _trials(self, changed: dict[str, Any], problem: Problem, data: Dataset, seed: int) -> list[Trial]:
        """Fills in the estimator's own defaults, and makes a trial for each input dropout to try."""
        config: dict[str, Any] = {"epochs": int(self.epochs), "patience": int(self.patience)}
        if problem.backbone and problem.backbone.recipe is not Backbone.recipe:
            del config["patience"]
        trial = Trial(self._method, seed, FAMILY.create(self._method, config | changed, problem), data)
        if not trial.applies("input_dropout"):
            return [trial]
        config["batch_size"] = min(trial.model.recipe()["batch_size"], _batch_size(len(data.split.train)))
        rates = _DROPOUTS if len(data.split.valid) else _DROPOUTS[:1]
        return [
            Trial(
                str(rate), seed, FAMILY.create(self._method, config | changed | traced, problem), data, traced
            )
            for rate in ([changed["input_dropout"]] if "input_dropout" in changed else rates)
            for traced in [{"input_dropout": rate}]
        ]

    def _params_as_settings(self) -> dict[str, Any]:
        own = {"backbone": None} if isinstance(self.backbone, Backbone) else {}
        return super()._params_as_settings() | own

    def _plain_params(self) -> dict[str, Any]:
        layouts = self._fitted.layouts.items()
        modalities = self.modalities and {m: at["columns"] or at["positions"] for m, at in layouts}
        plain = {
            "network": None,
            "modalities": modalities,
            "backbone": self._params_as_settings()["backbone"],
        }
        if isinstance(self.class_weight, Mapping):  # JSON would turn its keys into text.
            plain["class_weight"] = list(self.class_weight.items())
        return plain

    def _table(self, X: Any, reset: bool) -> Any:
        if (views := as_views(X)) is not None:
            for name in ("n_features_in_", "feature_names_in_") if reset else ():
                self.__dict__.pop(name, None)
            return views
        table = arrays.as_table(X)
        by_name = not reset and column_names(table)
        with warnings.catch_warnings():
            if not (reset or hasattr(self, "n_features_in_")):
                warnings.simplefilter("ignore")  # It was not fitted on a table, so it knows no names.
            return table if by_name else validate_data(self, table, reset=reset, skip_check_array=True)

    def _encoded(self, X: Any, **known: Any) -> Dataset:
        check_is_fitted(self)
        X, fitted = self._table(X, reset=False), self._fitted
        if not fitted.notes.get("bert"):
            return fitted.encode(arrays.modalities_of(X, fitted.layouts), **known)
        values = arrays.modalities_of(transcripts.with_text_renamed(fitted, X), fitted.layouts)
        return fitted.encode(transcripts.with_transcripts(fitted, values), **known)

    def _outputs(self, X: Any) -> tuple[np.ndarray, Target]:
        data = self._encoded(X)
        model, weights = self._fitted.model, self._fitted.weights
        return model.outputs(weights, data, np.arange(len(data))), model.problem.target


# scikit-learn wraps these two as the class is made, which would undo a decorator.
for _name in ("transform", "fit_transform"):
    setattr(MRLNSEstimator, _name, available_if(_has_codes)(getattr(MRLNSEstimator, _name)))
