"""A table's column as labels. A typed file's are exact, and a text file's are read or refused."""

import re

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, as_user_error, listed
from experiments.readers.table import FileTable
from experiments.readers.wanted import Wanted
from fit_jax.data.cells.base import is_real
from fit_jax.data.cells.inference import inferred
from fit_jax.data.cells.numbers import Number

_FEW_CLASSES = 20


def table_labels(table: FileTable, flag: str, name: str, wanted: Wanted, partial: bool) -> np.ndarray:
    """Returns numbers or text. If the labels are `partial`, the missing ones are empty text."""
    column, na = table.column(name), "name" if flag == "id" else wanted.na
    if column.dtype == "category" and column.cat.categories.dtype.kind in "biu":
        column = column.astype(object).infer_objects()
    if table.typed and is_real(column.dtype) and np.isfinite(column.to_numpy(float, na_value=np.nan)).all():
        return np.array(column.tolist())
    text = table.cells(name, na).astype(str) if partial else table.text(name, na)
    if flag == "label" and (column.dtype.kind == "m" or not table.typed):
        text = _typed(table, name, text, wanted.task)
    if table.typed or text.dtype.kind != "U" or flag in ("split", "id") or wanted.match_case:
        return text
    places, distinct = pd.factorize(text)
    first = pd.Series(distinct).groupby(np.strings.lower(distinct)).transform("first").to_numpy(str)
    if not wanted.merge_case and (twins := first != distinct).any():
        pairs = [f"'{one}' and '{other}'" for one, other in zip(first[twins], distinct[twins], strict=True)]
        raise UserError(
            f"--{flag}: '{name}' has labels that differ only in letter case: {listed(pairs, '; ', most=5)}. "
            "Give --match_case to keep them apart, or --merge_case to take them as one."
        )
    return first[places]


def _typed(table: FileTable, name: str, text: np.ndarray, task: str) -> np.ndarray:
    """Converts the text to what it spells, unless that would merge classes or lose their zeros."""
    distinct = pd.unique(text)
    if set(distinct) == {"False", "True"}:
        return text == "True"
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", cell) for cell in distinct):
        return text.astype(np.int64)
    column = table.column(name)
    if task == "classification" or (task == "auto" and inferred(column) != "number"):
        return text
    with as_user_error(f"--label: '{name}' "):
        values = Number.fit(column, "").encode(column)[:, 0]
    if task == "auto" and len(np.unique(values)) < len(distinct) <= _FEW_CLASSES:
        raise UserError(
            f"--label: '{name}' spells one number in several ways, as 3.1 and 3.10 do. Give "
            "--task=classification to keep them apart, or --task=regression."
        )
    return values
