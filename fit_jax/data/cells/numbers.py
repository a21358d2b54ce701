"""Columns of numbers and of booleans."""

import numpy as np
import pandas as pd

from fit_jax.data.cells.base import Column, by_cell, distinct_texts, refuse_cells
from fit_jax.data.faults import Faults
from fit_jax.data.missing import BLANKS

TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def is_real(dtype: object) -> bool:
    return getattr(dtype, "kind", "O") in "biuf"


def parsed(texts: pd.Series) -> pd.Series:
    """Returns the number that each text spells, or NaN."""
    numbers = pd.to_numeric(texts, errors="coerce").notna()
    return texts.where(numbers).astype(float)  # `to_numeric` itself may miss the last digit.


class Number(Column):
    """A number as it is, and a duration in seconds. Among numbers, text such as `n/a` is empty."""

    measured = True

    def encode(self, cells: pd.Series) -> np.ndarray:
        cells = cells.infer_objects()
        if cells.dtype.kind == "m":
            cells = cells.dt.total_seconds()
        if is_real(cells.dtype):
            values = cells.to_numpy(float, na_value=np.nan)
        else:
            places, texts = distinct_texts(cells)
            numbers = parsed(texts).fillna(texts.map({"True": 1.0, "False": 0.0}))
            stray = by_cell(places, numbers.isna() & ~texts.str.lower().isin(BLANKS)) == 1
            refuse_cells(
                cells, stray, "which is not a number. Correct that, or fit the column as a `category`."
            )
            values = by_cell(places, numbers)
        refuse_cells(cells, np.isinf(values), "which is infinity. Make it a number, or empty.")
        return values[:, None]


class Boolean(Column):
    """1 for true or yes, and 0 for false or no."""

    measured = True

    def encode(self, cells: pd.Series) -> np.ndarray:
        places, texts = distinct_texts(cells)
        truths = texts.str.lower().map(TRUTHS | {"1": 1.0, "0": 0.0})
        stray = by_cell(places, truths.isna() & ~texts.str.lower().isin(BLANKS)) == 1
        refuse_cells(
            cells, stray, "which is not true or false. Correct that, or fit the column as a `category`."
        )
        return by_cell(places, truths)[:, None]


def number_block(table: pd.DataFrame, faults: Faults, prefix: str) -> np.ndarray:
    """Returns columns of numbers as one array, and notes those that hold anything else.

    Columns of a numeric type are converted together, since a table may have tens of thousands.
    """
    real = np.array([is_real(dtype) for dtype in table.dtypes], bool)
    if real.all():
        block = table.to_numpy(float, na_value=np.nan)
    else:
        block = np.full(table.shape, np.nan)
        block[:, real] = table.iloc[:, real].to_numpy(float, na_value=np.nan)
    for place in np.flatnonzero(~real | np.isinf(block).any(axis=0)).tolist():
        with faults.noted(f"{prefix}column {table.columns[place]!r} "):
            block[:, place] = Number().encode(table.iloc[:, place])[:, 0]
    return block
