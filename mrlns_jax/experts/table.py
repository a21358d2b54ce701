"""A dataset as the experts and the controls read it: dense columns, and training rows in folds."""

import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.data.splits import assign_folds
from fit_jax.frames import Frames
from mrlns_jax.experts.features import (
    Arrays,
    Flatten,
    Form,
    categorical,
    fit_columns,
    fit_limits,
    fit_softening,
    fit_structure,
    flattened,
    in_form,
    read_columns,
    softened,
    used,
)
from mrlns_jax.target import Target
from sweep_jax import memory

FOLDS = 5

_BLOCK_ROWS = 256
_BYTES = 24  # for each column of each row
_COLUMNS_PER_CHANNEL = 7  # that sum up a sequence


class NoModalityWarning(UserWarning):
    """Some rows have nothing to predict from. An audit, which hides modalities on purpose, may ignore it."""


class Rows(NamedTuple):
    """N rows of a dataset.

    Attributes:
        rows: Their numbers there.
        xs: The columns of each of M modalities.
        present: N×M, true where a row has a modality.
        targets: N×K one-hot classes, or one column of standardised values.
        weights: Sample weights, which average 1.
        groups: Numbers that are equal for rows that belong together.
        folds: Each row's fold.
        categorical: In the raw form, which columns of each modality are categories.
    """

    rows: np.ndarray
    xs: list[np.ndarray]
    present: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    folds: np.ndarray
    categorical: Sequence[np.ndarray] = ()

    def take(self, index: np.ndarray) -> "Rows":
        rows, xs, *others, categories = self
        present, targets, weights, groups, folds = (array[index] for array in others)
        return Rows(rows[index], [x[index] for x in xs], present, targets, weights, groups, folds, categories)

    @property
    def prior(self) -> np.ndarray:
        """The mean value, or each class's share, as if half a row of every class had been seen as well."""
        extra = 0.5 if self.targets.shape[1] > 1 else 0
        return (self.weights @ self.targets + extra) / (self.weights.sum() + extra * self.targets.shape[1])


class FeatureTable(NamedTuple):
    """How the columns are made, the rows to learn from, and any validation rows that are not among those."""

    columns: Arrays
    forms: Arrays
    train: Rows
    valid: Rows | None
    softened: list[np.ndarray]

    def training_rows(self, form: Form) -> Rows:
        xs = self.softened if form == "softened" else in_form(form, self.forms, self.train.xs)
        return self.train._replace(
            xs=xs, categorical=categorical(self.forms["structure"]) if form == "raw" else ()
        )


def baseline(prior: np.ndarray) -> np.ndarray:
    """The output without any evidence: the log prior, or the mean value."""
    return np.log(prior) if len(prior) > 1 else prior


def in_blocks(rows: np.ndarray, size: int = _BLOCK_ROWS) -> Iterator[np.ndarray]:
    """The rows in parts that are small enough to work on at once."""
    return (rows[first : first + size] for first in range(0, len(rows), size))


def require_memory(data: Dataset, method: str) -> None:
    width = sum(
        _COLUMNS_PER_CHANNEL * x.values.shape[2] if isinstance(x, Frames) else x.size // len(x)
        for x in data.values
    )
    memory.require(_BYTES * len(data) * width, method, "Leave that method out.")


# The seeds and methods of a command share one copy of a dataset's columns, for as long as it lives.
_TABLES: weakref.WeakKeyDictionary[Dataset, dict[Flatten, FeatureTable]] = weakref.WeakKeyDictionary()


def tabulate(
    data: Dataset, target: Target, seed: int, folds: int = FOLDS, flatten: Flatten = flattened
) -> FeatureTable:
    """Returns the table, in at most `folds` folds. Validation rows that we drew ourselves are trained on."""
    tables = _TABLES.setdefault(data, {})
    if flatten not in tables:
        tables[flatten] = _table(data, target, flatten)
    train = tables[flatten].train
    if (units := len(np.unique(train.groups))) < folds:
        unit = "rows" if data.groups is None else "groups"
        warnings.warn(
            f"There are only {units} training {unit}, so {units} folds replace {folds}.", stacklevel=2
        )
    train = train._replace(folds=assign_folds(train.targets, train.groups, min(folds, units), seed))
    return tables[flatten]._replace(train=train)


def _table(data: Dataset, target: Target, flatten: Flatten) -> FeatureTable:
    train, valid, _ = data.split
    if data.valid_is_drawn:
        train = np.union1d(train, valid)
    valid, present, labels = np.setdiff1d(valid, train), data.present, target.encode(data.labels)
    weights = np.ones(len(data)) if data.weights is None else data.weights.astype(float)
    groups = np.arange(len(data)) if data.groups is None else data.groups
    train, valid = (rows[weights[rows] > 0] for rows in (train, valid))
    if (units := len(np.unique(groups[train]))) < 2:
        unit, cure = ("sample", "rows") if data.groups is None else ("group", "groups, or none")
        raise ValueError(
            f"Cannot hold out a fold from {units} {unit}(s) of weight above 0. Give more {cure}."
        )
    if not present[train].any():
        raise ValueError("No training row has any modality. Give rows whose features are not all missing.")
    varying = fit_columns(data.values, present, train, data.proportional, flatten)
    # If nothing varies, one column of zeros stands in, so that the experts learn the prior.
    stand_in = {"kept": np.zeros(1, int), "mean": np.zeros(1), "scale": np.full(1, np.inf)}
    columns = varying or {str(present[train].any(axis=0).argmax()): stand_in}

    def read(rows: np.ndarray) -> Rows:
        targets = labels[rows, None] == np.arange(len(target.names)) if target.names else labels[rows, None]
        xs, seen = read_columns(columns, data.values, present, rows, flatten)
        shares, folds = weights[rows] / weights[rows].mean(), np.zeros(len(rows), int)
        return Rows(rows, xs, seen, targets.astype(float), shares, groups[rows], folds)

    rows = read(train)
    for message in _data_warnings(data, varying, rows, flatten):
        warnings.warn(message, stacklevel=3)
    softening = fit_softening(rows.xs, rows.present, columns)
    held = read(valid) if len(valid) else None
    forms = {"softening": softening, "limits": fit_limits(rows.xs), "structure": fit_structure(columns, data)}
    return FeatureTable(columns, forms, rows, held, softened(softening, rows.xs))


def _data_warnings(data: Dataset, columns: Arrays, train: Rows, flatten: Flatten) -> Iterator[str]:
    """What a user should know of these training rows."""
    present = data.present[train.rows]
    if train.targets.shape[1] > 1 and (rare := np.sum(train.targets.sum(axis=0) < 2)):
        yield f"{rare} of the classes have fewer than two training rows, and will seldom be predicted."
    for m, name in enumerate(data.inputs):
        if str(m) in columns or not present[:, m].any():
            continue
        if flatten is not flattened and isinstance(data.values[m], Frames):
            yield f"Modality '{name}' has one mean over time in all training rows, so `linear` ignores it."
        else:
            yield f"Modality '{name}' is constant in all training rows, so it is ignored."
    if empty := np.sum(~present.any(axis=1)):
        yield f"{empty} of the training rows have no modality, and teach only how common their labels are."


def column_blocks(
    columns: Arrays, data: Dataset, rows: np.ndarray, flatten: Flatten = flattened
) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    """Yields the columns of rows to predict, and which modalities they have, a block at a time."""
    present = data.present
    if empty := np.sum(~present[rows][:, used(columns)].any(axis=1)):
        message = (
            f"{empty} of the rows have no modality that the model knows, and get its constant prediction."
        )
        warnings.warn(message, NoModalityWarning, stacklevel=2)
    return (read_columns(columns, data.values, present, block, flatten) for block in in_blocks(rows))
