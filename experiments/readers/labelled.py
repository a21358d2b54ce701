"""Checks the labels and the split of a user's own data."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from fit_jax.data.cells.base import MISSING
from fit_jax.data.splits import Split, hold_out

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_FEW_CLASSES = 10
_HELD_OUT = 0.15


def _refuse_rows(bad: np.ndarray, flag: str, name: str, problem: str, cure: str) -> None:
    if bad.any():
        where = f"{bad.sum()} of {len(bad)} rows, first in row {bad.argmax()} (from 0)"
        raise UserError(f"--{flag}: '{name}' has {problem} in {where}. {cure}")


def _varied(flag: str, name: str, values: np.ndarray) -> np.ndarray:
    if (values == values[0]).all():
        raise UserError(f"--{flag}: '{name}' has the single class {values[0]}. It needs at least two.")
    return values


def one_per_row(flag: str, name: str, array: Any, partial: bool) -> np.ndarray:
    """Returns an array's labels. If they are `partial`, the missing ones are NaN or empty text."""
    if not isinstance(array, np.ndarray) or array.size != len(array) or array.dtype.kind not in "biufUM":
        raise UserError(f"--{flag}: '{name}' needs one value per row, a number or text, not {array.shape}.")
    values = array.ravel()
    if values.dtype.kind in "UM":  # An array of text can only spell that a label is missing.
        values = np.strings.strip(values.astype(str))
        values = np.where(np.isin(np.strings.lower(values), [*MISSING - {"na", "null"}, "nat"]), "", values)
    missing = values == "" if values.dtype.kind == "U" else ~np.isfinite(values)
    _refuse_rows(missing & (not partial), flag, name, "a missing label", "Drop those rows.")
    return values


def classes(flag: str, name: str, array: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Returns each row's class number, and the classes' names."""
    names, numbers = np.unique(_varied(flag, name, array), return_inverse=True)
    return numbers.astype(np.int32), [str(label) for label in names]


def partial_classes(
    flag: str, name: str, values: np.ndarray, unlabelled: str
) -> tuple[np.ndarray, list[str]]:
    """As `classes`, but a missing label, or one that is spelled as `unlabelled`, gets the number −1."""
    text = pd.Series(values.astype(str)).str.casefold().str.removesuffix(".0")
    known = ~text.isin(["", unlabelled.strip().casefold()]).to_numpy() & pd.notna(values)
    numbers, names = np.full(len(values), -1, np.int32), list[str]()
    if known.any():
        numbers[known], names = classes(flag, name, values[known])
    if not known.all():
        warnings.warn(f"--{flag}: {np.sum(~known):,} rows of '{name}' count as unlabelled.", stacklevel=1)
    return numbers, names


def labels(name: str, array: np.ndarray, task: str) -> tuple[np.ndarray, bool]:
    """Returns the checked labels, and whether they are classes."""
    distinct = np.unique(_varied("label", name, array))
    if task == "auto":
        task = _task(name, distinct)
    if task == "regression":
        values = np.asarray(pd.to_numeric(array, errors="coerce"), np.float64)
        bad, cure = ~np.isfinite(values), "Use --task=classification."
        _refuse_rows(bad, "label", name, "text that is not a number", cure)
        return values, False
    if len(distinct) > len(array) / 2:
        raise UserError(
            f"--label: '{name}' has {len(distinct)} classes in {len(array)} rows. If these are values, use "
            "--task=regression."
        )
    return array, True


def _task(name: str, distinct: np.ndarray) -> str:
    """Whole numbers may be ages as well as classes, and `np.savetxt` writes classes as floats."""
    count, floats = len(distinct), distinct.dtype.kind == "f"
    if distinct.dtype.kind not in "iuf" or (distinct % 1).any():
        return "regression" if floats else "classification"
    numbered = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == count - 1
    if (numbered and 2 < count <= _FEW_CLASSES) if floats else count > _FEW_CLASSES * (2 if numbered else 1):
        raise UserError(
            f"--label: '{name}' has {count:,} whole numbers from {distinct[0]:g} to {distinct[-1]:g}, "
            "which may be values or classes. Give --task=regression or --task=classification."
        )
    return "regression" if floats and not (numbered and count == 2) else "classification"


def split(
    name: str, array: np.ndarray | None, strata: np.ndarray, groups: np.ndarray | None = None
) -> tuple[Split, str]:
    """Returns the rows of each part, and a sentence on where they came from. All seeds share them."""
    if array is None:
        train, test = hold_out(np.arange(len(strata)), strata, _HELD_OUT, groups=groups)
        parts = Split(*hold_out(train, strata, _HELD_OUT / (1 - _HELD_OUT), groups=groups), test)
        source = "split at random. If rows share a source, such as a speaker, keep it together with --split"
    else:
        given = pd.Series(one_per_row("split", name, array, partial=True)).astype(str)
        words = given.str.strip().str.casefold().map(SPLITS)
        unknown = words.isna().to_numpy()
        problem = f"another value, such as '{given[unknown.argmax()]}',"
        _refuse_rows(unknown, "split", name, problem, "Use 'train', 'valid' and 'test'.")
        parts, source = Split(*(np.flatnonzero(words == part) for part in Split._fields)), f"from '{name}'"
        if not len(parts.valid):
            parts = Split(*hold_out(parts.train, strata, _HELD_OUT, groups=groups), parts.test)
            source += ", which has no validation rows, so these are drawn from its training rows"
    if empty := [part for part, rows in parts._asdict().items() if not len(rows)]:
        raise UserError(f"The split leaves no '{empty[0]}' rows. Add rows, or correct --split.")
    return parts, f"{parts.sizes}, {source}."
