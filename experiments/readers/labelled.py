"""Checks the arrays of a user's own data: features, labels and the split."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from sweep_jax.blocks import per_row
from sweep_jax.runs import hold_out

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_MISSING = ("", "nan", "<na>", "n/a", "?")
_HELD_OUT = 0.15


class Split(NamedTuple):
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray

    @property
    def sizes(self) -> str:
        return "{:,} training, {:,} validation and {:,} test rows".format(*map(len, self))


def _refuse_rows(bad: np.ndarray, flag: str, name: str, problem: str, cure: str) -> None:
    if bad.any():
        where = f"{bad.sum()} of {len(bad)} rows, first in row {bad.argmax()} (from 0)"
        raise UserError(f"--{flag}: '{name}' has {problem} in {where}. {cure}")


def _column(flag: str, name: str, array: np.ndarray) -> np.ndarray:
    if array.size != len(array):
        raise UserError(f"--{flag}: '{name}' has shape {array.shape}. It needs one value per row.")
    return array.ravel()


def missing_rows(flag: str, name: str, array: np.ndarray, allowed: bool = False) -> np.ndarray:
    """Checks N×… features. The rows that are all NaN are missing, if that is `allowed`."""
    if array.dtype.kind not in "biuf":
        raise UserError(f"--{flag}: '{name}' holds {array.dtype} values, not real numbers. Encode it first.")
    missing = per_row(lambda block: np.isnan(block).reshape(len(block), -1).all(axis=1), array) & allowed
    finite = per_row(lambda block: np.isfinite(block).reshape(len(block), -1).all(axis=1), array)
    cure = "Fill or drop those rows" + (
        ", or make them all NaN where the modality is missing." if allowed else "."
    )
    _refuse_rows(~finite & ~missing, flag, name, "NaN or infinity", cure)
    return missing


def _complete(flag: str, name: str, array: np.ndarray) -> np.ndarray:
    """Labels with none missing, and at least two that differ."""
    values = _column(flag, name, array)
    if values.dtype.kind not in "biufU":
        raise UserError(f"--{flag}: '{name}' holds {values.dtype} values. It needs numbers or text.")
    if values.dtype.kind == "U":
        text = pd.Series(values).str.strip()
        missing = text.str.casefold().isin(_MISSING).to_numpy()
        # "Cat" and "cat" are one class, under its first spelling.
        values = text.groupby(text.str.casefold()).transform("first").to_numpy(str)
    else:
        missing = ~np.isfinite(values)
    _refuse_rows(missing, flag, name, "a missing label", "Drop those rows.")
    if (values == values[0]).all():
        raise UserError(f"--{flag}: '{name}' has the single class {values[0]}. It needs at least two.")
    return values


def classes(flag: str, name: str, array: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's class number, and the classes' names."""
    names, numbers = np.unique(_complete(flag, name, array), return_inverse=True)
    return numbers.astype(np.int32), [str(label) for label in names]


def labels(name: str, array: np.ndarray, task: str) -> tuple[np.ndarray, list[str] | None]:
    """Values and None for regression, or else `classes`."""
    if task == "regression" or (task == "auto" and array.dtype.kind == "f"):
        values = np.asarray(pd.to_numeric(_complete("label", name, array), errors="coerce"), np.float64)
        _refuse_rows(
            ~np.isfinite(values), "label", name, "text that is no number", "Use --task=classification."
        )
        return values, None
    numbers, names = classes("label", name, array)
    if len(names) > len(numbers) / 2:
        raise UserError(
            f"--label: '{name}' has {len(names)} classes in {len(numbers)} rows. If these are values, use "
            "--task=regression."
        )
    return numbers, names


def split(name: str, array: np.ndarray | None, strata: np.ndarray) -> tuple[Split, str]:
    """The rows of each part, and a sentence on where they came from. All seeds share them."""
    if array is None:
        train, test = hold_out(np.arange(len(strata)), strata, _HELD_OUT)
        parts = Split(*hold_out(train, strata, _HELD_OUT / (1 - _HELD_OUT)), test)
        source = "split at random. If rows share a source, such as a speaker, keep it together with --split"
    else:
        given = pd.Series(_column("split", name, array)).astype(str)
        words = given.str.strip().str.casefold().map(SPLITS)
        unknown = words.isna().to_numpy()
        problem = f"another value, such as '{given[unknown.argmax()]}',"
        _refuse_rows(unknown, "split", name, problem, "Use 'train', 'valid' and 'test'.")
        parts, source = Split(*(np.flatnonzero(words == part) for part in Split._fields)), f"from '{name}'"
        if not len(parts.valid):
            parts = Split(*hold_out(parts.train, strata, _HELD_OUT), parts.test)
            source += ", which has no validation rows, so these are drawn from its training rows"
    for part, rows in parts._asdict().items():
        if not len(rows):
            raise UserError(
                f"The split leaves no '{part}' rows among {len(strata)}. Add rows, or correct --split."
            )
    return parts, f"{parts.sizes}, {source}."
