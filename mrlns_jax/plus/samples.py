"""What a fit is given, and the table of training rows, in folds, that is made from it."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fit_jax.data.splits import assign_folds
from mrlns_jax.plus.features import Weights, fit_columns, read_columns, softened

FOLDS = 5
_BLOCK_ROWS = 256

# What a family of experts makes of B rows: the B×M×K outputs of each modality's own expert, and a function
# from a B×M mask of the modalities that it may see to the joint expert's B×K outputs. For values K is 1.
ExpertOutputs = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]


class Samples(NamedTuple):
    """N samples, of which only the rows `train` and `valid` are ever read.

    Attributes:
        inputs: M standardised modalities, zero where absent. Each is an array of N rows, or `Frames`.
        present: N×M, true where a row has a modality.
        labels: Class numbers from 0, or standardised values.
        classes: The number of classes, or 0 for values.
        train: The rows that the experts learn from.
        valid: Rows that only tune and fuse. There may be none.
        weights: N sample weights. A row of weight zero is left out.
        groups: N integers. Rows of one group stay in one fold.
        seed: Decides the folds, the networks, the landmarks and the trees.
        proportional: For each modality, the columns that must not be scaled one by one, such as words.
        names: What messages call the modalities. Without them they are counted.
    """

    inputs: Sequence[Any]
    present: np.ndarray
    labels: np.ndarray
    classes: int
    train: np.ndarray
    valid: np.ndarray = np.zeros(0, int)
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    seed: int = 0
    proportional: Sequence[np.ndarray | None] = ()
    names: Sequence[str] = ()


class Table(NamedTuple):
    """Some rows as the experts read them. `targets` are one-hot or one column, and `weights` average 1."""

    rows: np.ndarray
    xs: list[np.ndarray]
    present: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    folds: np.ndarray

    def take(self, index: np.ndarray) -> "Table":
        """The table of the rows at `index`."""
        rows, xs, *others = self
        return Table(rows[index], [x[index] for x in xs], *(array[index] for array in others))

    def softened(self, softening: Weights) -> "Table":
        """The table with the tails of its columns drawn in."""
        return self._replace(xs=softened(softening, self.xs))

    @property
    def prior(self) -> np.ndarray:
        """The mean value, or each class's share, as if half a row of every class had been seen as well."""
        extra = 0.5 if self.targets.shape[1] > 1 else 0
        return (self.weights @ self.targets + extra) / (self.weights.sum() + extra * self.targets.shape[1])


def in_blocks(rows: np.ndarray, size: int = _BLOCK_ROWS) -> Iterator[np.ndarray]:
    """The rows in parts that are small enough to work on at once."""
    return (rows[first : first + size] for first in range(0, len(rows), size))


def _counted(samples: Samples, rows: np.ndarray) -> np.ndarray:
    rows = np.asarray(rows, int)
    return rows if samples.weights is None else rows[samples.weights[rows] > 0]


def _table(samples: Samples, columns: Weights, rows: np.ndarray) -> Table:
    labels = samples.labels[rows]
    targets = labels[:, None] == np.arange(samples.classes) if samples.classes else labels[:, None]
    weights = np.ones(len(rows)) if samples.weights is None else samples.weights[rows].astype(float)
    groups = rows if samples.groups is None else samples.groups[rows]
    xs, present = read_columns(columns, samples.inputs, samples.present, rows)
    folds = np.zeros(len(rows), int)
    return Table(rows, xs, present, targets.astype(float), weights / weights.mean(), groups, folds)


def _data_warnings(samples: Samples, columns: Weights, train: Table, folds: int) -> Iterator[str]:
    """What a user should know of these training rows."""
    if (found := train.folds.max() + 1) < folds:
        unit = "rows" if samples.groups is None else "groups"
        yield f"There are only {found} training {unit}, so {found} folds replace {folds}."
    if samples.classes and (rare := np.sum(train.targets.sum(axis=0) < 2)):
        yield f"{rare} of the classes have fewer than two training rows, and will seldom be predicted."
    for m in range(len(samples.inputs)):
        if str(m) not in columns:
            fault = "constant in" if samples.present[train.rows, m].any() else "absent from"
            name = f"'{samples.names[m]}'" if samples.names else f"{m} (counting from 0)"
            yield f"Modality {name} is {fault} all training rows, so it is ignored."
    if empty := np.sum(~samples.present[train.rows].any(axis=1)):
        yield f"{empty} of the training rows have no modality, and teach only how common their labels are."


def tabulate(samples: Samples, folds: int = FOLDS, warn: bool = True) -> tuple[Weights, Table, Table | None]:
    """The columns to read, the training rows in at most `folds` folds, and the validation rows if any."""
    if folds < 2:
        raise ValueError(f"folds must be at least 2, not {folds}.")
    if samples.classes == 1:
        raise ValueError("The labels hold only one class. Give rows of at least two classes.")
    rows, valid = _counted(samples, samples.train), _counted(samples, samples.valid)
    units = len(rows if samples.groups is None else np.unique(samples.groups[rows]))
    if units < 2:
        unit, cure = ("sample", "rows") if samples.groups is None else ("group", "groups, or none")
        raise ValueError(
            f"Cannot hold out a fold from {units} {unit}(s) of weight above 0. Give more {cure}."
        )
    if not samples.present[rows].any():
        raise ValueError("No training row has any modality. Give rows whose features are not all missing.")
    varying = fit_columns(samples.inputs, samples.present, rows, samples.proportional)
    # If nothing varies, one column of zeros stands in, so that the experts learn the prior.
    stand_in = {"kept": np.zeros(1, int), "mean": np.zeros(1), "scale": np.full(1, np.inf)}
    columns = varying or {str(samples.present[rows].any(axis=0).argmax()): stand_in}
    train = _table(samples, columns, rows)
    train = train._replace(folds=assign_folds(train.targets, train.groups, min(folds, units), samples.seed))
    for message in _data_warnings(samples, varying, train, folds) if warn else ():
        warnings.warn(message, stacklevel=3)
    return columns, train, _table(samples, columns, valid) if len(valid) else None


def tuning_splits(train: Table, valid: Table | None) -> list[tuple[Table, Table]]:
    """Pairs of rows to fit and rows to score: the validation rows if there are any, or else each fold."""
    if valid is not None and len(valid.rows):
        return [(train, valid)]
    sides = [train.folds == fold for fold in np.unique(train.folds)]
    splits = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in sides if not held.all()]
    return [(train.take(kept), train.take(held)) for kept, held in splits]
