"""Columns of numbers and of booleans."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fit_jax.data.cells import numerals
from fit_jax.data.cells.base import BLANKS, Column, by_cell, distinct_texts, is_real, refuse_cells
from fit_jax.data.faults import Faults

_DECIMALS = {"": "", "point": ".", "comma": ","}
_CURE = "Correct that, or declare its kind as `category`."


@dataclass(frozen=True)
class Number(Column):
    """A number as it is, a percentage as a fraction, and a time of day or a duration in seconds.

    Attributes:
        decimal: The decimal mark, if it was declared or if the other mark separated thousands in training.
        unit: The currency, unit or per cent sign that most training cells had.
    """

    measured = True
    decimal: str = ""
    unit: str = ""

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        if option not in _DECIMALS:
            raise ValueError(f"cannot be a 'number:{option}'. Write 'number:point' or 'number:comma'.")
        if cells.dtype.kind != "O":
            return cls(_DECIMALS[option])
        places, texts = distinct_texts(cells)
        read = numerals.amounts(texts, cells, _DECIMALS[option])
        return cls(_DECIMALS[option] or read.decimal, read.units.iloc[places].mode().iloc[-1])

    def encode(self, cells: pd.Series) -> np.ndarray:
        cells = cells.infer_objects()
        if cells.dtype.kind == "c":
            raise ValueError("holds complex numbers. Give their real and imaginary parts as columns.")
        cells = cells.dt.total_seconds() if cells.dtype.kind == "m" else cells
        if is_real(cells.dtype) and self.unit != "%":
            values = cells.to_numpy(float, na_value=np.nan)
        else:
            quick = None if self.decimal or self.unit else numerals.plain(cells)
            values = self._from_text(cells) if quick is None else quick
        refuse_cells(cells, np.isinf(values), "which is infinity. Make it a number, or empty.")
        return values[:, None]

    def _from_text(self, cells: pd.Series) -> np.ndarray:
        places, texts = distinct_texts(cells)
        read, words = numerals.amounts(texts, cells, self.decimal), texts.str.lower()
        values = np.where(words.isin(numerals.TRUTHS), words.map(numerals.TRUTHS), read.values)
        # A bare number beside percentages may be either, and a bare one beside dollars is in dollars.
        units = [self.unit, *[""] * (self.unit != "%")] if self.unit else ["", *numerals.CURRENCIES]
        checks = {
            f"which is not a number. {_CURE}": np.isnan(values) & ~words.isin(BLANKS),
            f"where others have {repr(self.unit) if self.unit else 'no unit'}. Write them all in one unit.": (
                ~read.units.isin(units) & (abs(values) > 0)
            ),
            "whose mark may be a decimal one or separate thousands. Write the numbers without separators, or "
            "declare its kind as 'number:point' or 'number:comma', after the decimal mark.": read.ambiguous,
        }
        for problem, bad in checks.items():
            refuse_cells(cells, by_cell(places, bad) == 1, problem)
        return by_cell(places, values)


class Boolean(Number):
    """1 for true or yes, and 0 for false or no."""

    def encode(self, cells: pd.Series) -> np.ndarray:
        values = super().encode(cells)
        refuse_cells(cells, abs(values * (1 - values))[:, 0] > 0, f"which is not true or false. {_CURE}")
        return values


def number_block(
    table: pd.DataFrame, faults: Faults, prefix: str, written: Mapping[str, Column] = {}
) -> np.ndarray:
    """Returns columns of numbers as one array, and notes those that hold anything else.

    Columns of a numeric type are converted together, since a table may have tens of thousands. `written` has
    the encodings of those that were text in training.
    """
    real = np.array([is_real(dtype) for dtype in table.dtypes], bool) & ~table.columns.isin(list(written))
    if real.all():
        block = table.to_numpy(float, na_value=np.nan)
    else:
        block = np.full(table.shape, np.nan)
        block[:, real] = table.iloc[:, real].to_numpy(float, na_value=np.nan)
    for place in np.flatnonzero(~real | np.isinf(block).any(axis=0)).tolist():
        with faults.noted(f"{prefix}column {table.columns[place]!r} "):
            block[:, place] = written.get(table.columns[place], Number()).encode(table.iloc[:, place])[:, 0]
    return block
