"""Checks the arrays of a user's own data: features, labels and the split."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from experiments.harness.errors import UserError, listed
from fit_jax.data.missing import ALSO_NAMES, MISSING
from fit_jax.data.splits import Split, hold_out
from sweep_jax.blocks import per_row

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_NO_LABEL = MISSING - ALSO_NAMES
_FEW_CLASSES = 10
_HELD_OUT = 0.15


def _refuse_rows(bad: np.ndarray, flag: str, name: str, problem: str, cure: str) -> None:
    if bad.any():
        where = f"{bad.sum()} of {len(bad)} rows, first in row {bad.argmax()} (from 0)"
        raise UserError(f"--{flag}: '{name}' has {problem} in {where}. {cure}")


def _column(flag: str, name: str, array: np.ndarray) -> np.ndarray:
    if array.size != len(array):
        raise UserError(f"--{flag}: '{name}' has shape {array.shape}. It needs one value per row.")
    return array.ravel()


def missing_rows(flag: str, name: str, values: Any, allowed: bool = False) -> np.ndarray:
    """Checks features, and marks the rows that are all NaN, if those are `allowed`.

    Rows of columns may have other empty cells too, since those can be filled.
    """
    if isinstance(values, pd.DataFrame):
        missing = values.isna().to_numpy().all(axis=1)
    elif values.dtype.kind not in "biuf":
        raise UserError(f"--{flag}: '{name}' holds {values.dtype} values, not real numbers. Encode it first.")
    elif sparse.issparse(values):
        missing, bad = np.zeros((2, values.shape[0]), bool)
        bad[values.tocoo().row[~np.isfinite(values.data)]] = True
        _refuse_rows(bad, flag, name, "NaN or infinity", "Fill or drop those rows.")
    else:
        missing = _marked(np.isnan, np.all, values)
        bad = _marked(np.isinf, np.any, values) | (values.ndim > 2) & _marked(np.isnan, np.any, values)
        cure = ", or make them all NaN where the modality is missing." if allowed else "."
        _refuse_rows(bad & ~missing, flag, name, "NaN or infinity", f"Fill or drop those rows{cure}")
    _refuse_rows(missing & (not allowed), flag, name, "only NaN or empty cells", "Drop those rows.")
    return missing


def _marked(test: Callable[..., np.ndarray], among: Callable[..., np.ndarray], x: np.ndarray) -> np.ndarray:
    return per_row(lambda block: among(test(block).reshape(len(block), -1), axis=1), x)


def _merged(flag: str, name: str, text: pd.Series) -> pd.Series:
    """Makes "Cat" and "cat" one class, under its first spelling."""
    merged = text.groupby(text.str.casefold()).transform("first")
    if pairs := sorted(set(zip(merged[merged != text], text[merged != text], strict=True))):
        found = listed([f"'{kept}' and '{other}'" for kept, other in pairs], "; ", most=5)
        message = (
            f"--{flag}: '{name}' has classes that differ only in letter case, and count as one: {found}."
        )
        warnings.warn(f"{message} --match_case keeps them apart.", stacklevel=1)
    return merged


def _complete(flag: str, name: str, array: np.ndarray, match_case: bool) -> np.ndarray:
    """Returns labels with none missing, and at least two that differ."""
    values = _column(flag, name, array)
    if values.dtype.kind not in "biufU":
        raise UserError(f"--{flag}: '{name}' holds {values.dtype} values. It needs numbers or text.")
    if values.dtype.kind == "U":
        text = pd.Series(values).str.strip()
        missing = text.str.casefold().isin(_NO_LABEL).to_numpy()
        values = (text if match_case else _merged(flag, name, text)).to_numpy(object).astype(str)
    else:
        missing = ~np.isfinite(values)
    _refuse_rows(missing, flag, name, "a missing label", "Drop those rows.")
    if (values == values[0]).all():
        raise UserError(f"--{flag}: '{name}' has the single class {values[0]}. It needs at least two.")
    return values


def classes(
    flag: str, name: str, array: np.ndarray, match_case: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Returns each row's class number, and the classes' names."""
    names, numbers = np.unique(_complete(flag, name, array, match_case), return_inverse=True)
    return numbers.astype(np.int32), [str(label) for label in names]


def partial_classes(
    flag: str, name: str, array: np.ndarray, match_case: bool, unlabelled: str
) -> tuple[np.ndarray, list[str]]:
    """As `classes`, but a missing label, or one that is spelled as `unlabelled`, gets the number −1."""
    values = _column(flag, name, array)
    text = pd.Series(values.astype(str)).str.strip().str.casefold().str.removesuffix(".0")
    known = ~text.isin([*_NO_LABEL, unlabelled.strip().casefold()]).to_numpy()
    numbers, names = np.full(len(values), -1, np.int32), list[str]()
    if known.any():
        numbers[known], names = classes(flag, name, values[known], match_case)
    if not known.all():
        warnings.warn(f"--{flag}: {np.sum(~known):,} rows of '{name}' count as unlabelled.", stacklevel=1)
    return numbers, names


def labels(name: str, array: np.ndarray, task: str, match_case: bool = False) -> tuple[np.ndarray, bool]:
    """Returns the checked labels, and whether they are classes."""
    given = _complete("label", name, array, match_case)
    distinct = np.unique(given)
    if task == "auto":
        _warn_of_the_other_task(name, distinct)
    if task == "regression" or (task == "auto" and array.dtype.kind == "f"):
        values = np.asarray(pd.to_numeric(given, errors="coerce"), np.float64)
        _refuse_rows(
            ~np.isfinite(values), "label", name, "text that is not a number", "Use --task=classification."
        )
        return values, False
    if len(distinct) > len(given) / 2:
        raise UserError(
            f"--label: '{name}' has {len(distinct)} classes in {len(given)} rows. If these are values, use "
            "--task=regression."
        )
    return given, True


def _warn_of_the_other_task(name: str, distinct: np.ndarray) -> None:
    """Whole numbers may be ages as well as classes, and `np.savetxt` writes classes as floats."""
    numbers, count = np.asarray(pd.to_numeric(distinct, errors="coerce"), float), len(distinct)
    if not (numbers == numbers.round()).all():
        return
    found = f"--label: '{name}' has {count:,} whole numbers from {numbers.min():g} to {numbers.max():g}"
    numbered = numbers.min() in (0, 1) and np.ptp(numbers) == count - 1
    if distinct.dtype.kind != "f" and count > _FEW_CLASSES * (2 if numbered else 1):
        warnings.warn(f"{found}, taken as classes. For values, give --task=regression.", stacklevel=1)
    elif distinct.dtype.kind == "f" and numbered and count <= _FEW_CLASSES:
        warnings.warn(f"{found}, taken as values. For classes, give --task=classification.", stacklevel=1)


def split(
    name: str, array: np.ndarray | None, strata: np.ndarray, groups: np.ndarray | None = None
) -> tuple[Split, str]:
    """Returns the rows of each part, and a sentence on where they came from. All seeds share them."""
    if array is None:
        train, test = hold_out(np.arange(len(strata)), strata, _HELD_OUT, groups=groups)
        parts = Split(*hold_out(train, strata, _HELD_OUT / (1 - _HELD_OUT), groups=groups), test)
        source = "split at random. If rows share a source, such as a speaker, keep it together with --split"
    else:
        given = pd.Series(_column("split", name, array)).astype(str)
        words = given.str.strip().str.casefold().map(SPLITS)
        unknown = words.isna().to_numpy()
        problem = f"another value, such as '{given[unknown.argmax()]}',"
        _refuse_rows(unknown, "split", name, problem, "Use 'train', 'valid' and 'test'.")
        parts, source = Split(*(np.flatnonzero(words == part) for part in Split._fields)), f"from '{name}'"
        if not len(parts.valid):
            parts = Split(*hold_out(parts.train, strata, _HELD_OUT, groups=groups), parts.test)
            source += ", which has no validation rows, so these are drawn from its training rows"
    for part, rows in parts._asdict().items():
        if not len(rows):
            raise UserError(
                f"The split leaves no '{part}' rows among {len(strata)}. Add rows, or correct --split."
            )
    return parts, f"{parts.sizes}, {source}."
