"""What every kind of column offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

_CELLS = 2**26  # what one column's encoded training rows should not exceed

# How R, pandas, databases and spreadsheets write an empty cell into a text file.
NULLS = ("", "NA", "NaN", "nan", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "#DIV/0!", "#VALUE!")
# These are empty in any letter case, unless they are levels of a category.
MISSING = frozenset({*map(str.lower, NULLS), "?"})
# These are empty only among numbers, booleans and dates.
BLANKS = MISSING | {"nat", "none", "-", "."}


@dataclass(frozen=True)
class Column(ABC):
    """Turns the cells of one column into numbers. Its fields are in JSON's types.

    The table standardises the numbers of a `measured` kind, in which NaN is empty. Those of other kinds are
    in proportion to each other, so it only centres them.
    """

    measured: ClassVar[bool] = False

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        """Learns from the training cells that are not empty. `option` follows the colon in `kind:option`."""
        return cls()

    @abstractmethod
    def encode(self, cells: pd.Series) -> Any:
        """Returns a dense or sparse row for each cell. Raises `ValueError` for cells that do not fit."""


def affordable(rows: int, least: int, most: int) -> int:
    """Returns how many levels or words to keep. Some methods hold all rows dense, so more rows get fewer."""
    return int(np.clip(_CELLS // max(rows, 1), least, most))


def is_real(dtype: object) -> bool:
    return getattr(dtype, "kind", "O") in "biuf"


def as_text(value: Any) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))  # pandas turns a column of integers into floats as soon as one is empty.
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def distinct_texts(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Returns each cell's place among the distinct cells, or −1 if it is empty, and those as text."""
    try:
        places, distinct = pd.factorize(cells)
    except TypeError as error:
        raise ValueError(
            "holds lists, arrays or dictionaries. Give their numbers as columns, or as an array of their own."
        ) from error
    merged, texts = pd.factorize(np.array([as_text(value) or None for value in distinct.tolist()], object))
    return np.append(merged, -1)[places], pd.Series(texts, dtype=object)


def by_cell(places: np.ndarray, values: Any) -> np.ndarray:
    """Returns the numbers of the distinct cells for all cells, with NaN for the empty ones."""
    values = np.asarray(values, float)
    return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])[places]


def refuse_cells(cells: pd.Series, bad: np.ndarray, problem: str) -> None:
    """Raises `ValueError` if a cell is `bad`. A row is named by its entry in the index."""
    if bad.any():
        first, others = bad.argmax(), f" (and {bad.sum() - 1:,} more like it)" if bad.sum() > 1 else ""
        raise ValueError(
            f"has {str(cells.iloc[first])[:60]!r} in row {cells.index[first]}{others}, {problem}"
        )
