"""Numbers as tables spell them, with a decimal point or a decimal comma."""

import contextlib
import re

import numpy as np
import pandas as pd

from fit_jax.data.missing import MISSING

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_PLAIN = re.compile(r"[0-9.eE+-]*")
_FRACTIONS = {mark: re.compile(rf"[+−-]?\d*[{mark}]\d+([eE][+-]?\d+)?") for mark in ",."}
_THOUSANDS = re.compile(r"[+−-]?[1-9]\d{0,2}[,.]\d{3}")
_AMOUNT = re.compile(
    r"[<>≤≥~(]? ?[+−-]?[$€£¥]? ?[+−-]?(inf(inity)?|(\d{1,3}([\s,.'’]\d{3})+|\d+)([.,]\d+)?)\s?[%$€£¥)]?", re.I
)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace(",", ".").replace("−", "-")))


def is_fraction(cell: str) -> bool:
    return any(fraction.fullmatch(cell) for fraction in _FRACTIONS.values())


def is_ambiguous(cell: str, mark: str) -> bool:
    """Returns whether the cell has that mark where it might separate thousands, as in 1,250."""
    return mark in cell and bool(_THOUSANDS.fullmatch(cell))


def has_decimal(mark: str, cells: np.ndarray) -> bool:
    """Returns whether a cell has that mark where it can only be the decimal one, as in 0,5."""
    return any(
        _FRACTIONS[mark].fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells if mark in cell
    )


def parsed(cells: np.ndarray) -> np.ndarray:
    """Returns floats, taking a comma for the decimal mark. A missing cell is NaN, and other text infinity."""
    if _PLAIN.fullmatch("".join(cells)):
        with contextlib.suppress(ValueError):
            return np.where(cells == "", "nan", cells).astype(float)  # `pd.to_numeric` loses the last digit.
    codes, distinct = pd.factorize(cells)
    return np.array([_number(cell) for cell in distinct], float)[codes]


def _number(cell: str) -> float:
    plain = cell.casefold().replace(",", ".").replace("−", "-")
    if _NUMBER.fullmatch(plain):
        return float(plain)
    return np.nan if plain in MISSING else {"true": 1.0, "false": 0.0}.get(plain, np.inf)


def mostly_numbers(cells: np.ndarray) -> bool:
    """Returns whether half of the cells, or most of the distinct ones, are numbers or amounts such as 3%."""
    codes, distinct = pd.factorize(cells)
    numeric = np.array([is_number(cell) or bool(_AMOUNT.fullmatch(cell)) for cell in distinct])
    return bool(numeric[codes].mean() >= 0.5 or numeric.mean() > 0.5)
