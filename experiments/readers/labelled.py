"""Checks the arrays of a user's own data: features, labels and the split."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError

_SPLITS = {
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


def _refuse_rows(bad: np.ndarray, flag: str, name: str, problem: str, cure: str) -> None:
    if bad.any():
        where = f"{bad.sum()} of {len(bad)} rows, first in row {bad.argmax()} (from 0)"
        raise UserError(f"--{flag}: '{name}' has {problem} in {where}. {cure}")


def _column(flag: str, name: str, array: np.ndarray) -> np.ndarray:
    if array.size != len(array):
        raise UserError(f"--{flag}: '{name}' has shape {array.shape}. It needs one value per row.")
    return array.ravel()


def features(flag: str, name: str, array: np.ndarray) -> np.ndarray:
    """N×d floats. Further axes are flattened."""
    if array.dtype.kind not in "biuf":
        raise UserError(f"--{flag}: '{name}' holds {array.dtype} values, not real numbers. Encode it first.")
    values = array.reshape(len(array), -1).astype(np.float64)
    _refuse_rows(
        ~np.isfinite(np.sum(values, axis=1)), flag, name, "NaN or infinity", "Fill or drop those rows."
    )
    return values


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


def _hold_out(rows: np.ndarray, strata: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows kept, and a fixed random `share` of each stratum."""
    shuffled = np.random.default_rng(0).permutation(rows)
    ordered = shuffled[np.argsort(strata[shuffled], kind="stable")]
    held = np.diff(np.floor(share * np.arange(len(rows) + 1) + 0.5)) > 0
    return np.sort(ordered[~held]), np.sort(ordered[held])


def split(name: str, array: np.ndarray | None, strata: np.ndarray) -> tuple[Split, str]:
    """The rows of each part, and a sentence on where they came from. All seeds share them."""
    if array is None:
        train, test = _hold_out(np.arange(len(strata)), strata, _HELD_OUT)
        parts = Split(*_hold_out(train, strata, _HELD_OUT / (1 - _HELD_OUT)), test)
        source = "split at random. If rows share a source, such as a speaker, keep it together with --split"
    else:
        given = pd.Series(_column("split", name, array)).astype(str)
        words = given.str.strip().str.casefold().map(_SPLITS)
        unknown = words.isna().to_numpy()
        problem = f"another value, such as '{given[unknown.argmax()]}',"
        _refuse_rows(unknown, "split", name, problem, "Use 'train', 'valid' and 'test'.")
        parts, source = Split(*(np.flatnonzero(words == part) for part in Split._fields)), f"from '{name}'"
        if not len(parts.valid):
            parts = Split(*_hold_out(parts.train, strata, _HELD_OUT), parts.test)
            source += ", which has no validation rows, so these are drawn from its training rows"
    for part, rows in parts._asdict().items():
        if not len(rows):
            raise UserError(
                f"The split leaves no '{part}' rows among {len(strata)}. Add rows, or correct --split."
            )
    return parts, "{:,} training, {:,} validation and {:,} test rows, {}.".format(*map(len, parts), source)
