"""Finds a table's header among titles and blank rows, and makes a table of the rows under it."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, listed
from experiments.readers.table import FileTable
from experiments.readers.wanted import Wanted
from fit_jax.data.cells.numerals import with_decimal_marks
from fit_jax.data.columns import key

TOP_ROWS = 200  # The header lies among so many filled rows.

is_number = re.compile(r"[+−-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?").fullmatch
_is_fraction = re.compile(r"[+−-]?\d*[.,]\d+([eE][+-]?\d+)?").fullmatch
_is_total = re.compile(r"(?i)(grand )?(totals?|sum|mean|average):?").fullmatch


def end(row: Sequence[str]) -> int:
    """Returns the number of cells up to the last that is filled."""
    count = len(row)
    while count and not row[count - 1].strip():
        count -= 1
    return count


def header(path: Path, rows: Sequence[list[str]], wanted: Wanted) -> int:
    """Returns the first of the filled rows that has most of the columns, unless another has better names."""
    expected = set(map(key, [*wanted.reserved, *wanted.known_columns]))
    if len(rows) < 2:
        raise UserError(f"{path} has no rows under a header.")
    usual = max(Counter(map(end, rows)).items(), key=lambda pair: pair[::-1])[0]
    filled = (end(row) >= usual or 2 * sum(map(bool, row)) > usual > 4 for row in rows)
    top = next((place for place, full in enumerate(filled) if full), 0)

    def is_expected(row: list[str]) -> bool:
        return any(key(cell.removeprefix("# ")) in expected for cell in row)

    if is_expected(rows[top]):
        return top
    for place, row in enumerate(rows[: top + 5]):
        if place == top - 1 and end(row) == usual - 1:  # It may be R's, which does not name the row names.
            if is_expected(row) or any(map(_is_fraction, rows[top])):
                return place
        elif place > top and is_expected(row) and not any(map(is_number, row)):
            titles = not any(_is_fraction(cell) for title in rows[top:place] for cell in title)
            if titles and any(map(is_number, rows[min(place + 1, len(rows) - 1)])):
                return place
    # Numbers may be names, as wavelengths are, if an expected name stands beside them.
    counted = [name for name in rows[top] if name.isdecimal()]
    if rows[top][0] and (any(map(_is_fraction, rows[top])) or len(set(counted)) < len(counted)):
        raise UserError(f"{path} begins with numbers, not names. Give the table a header.")
    return top


def as_written(names: Sequence[str], wanted: Wanted) -> list[bool]:
    """Marks the row names, labels and declared columns, in which NA may be a name and 1.10 is not 1.1."""
    exact = set(map(key, ["", *wanted.reserved, *wanted.kinds]))
    return [key(name) in exact or key(name.removeprefix("# ")) in exact for name in names]


def under(
    path: Path, names: list[str], body: pd.DataFrame, odd: dict[int, int], marks: str = ""
) -> FileTable:
    """Leaves out blank rows, and the `odd` ones, which give their number of cells by their line."""
    blank = np.flatnonzero(body.iloc[:, 0].isna())
    blank = blank[body.iloc[blank].isna().all(axis=1).to_numpy()] if len(blank) else blank
    found = [f"row {line} has {width} columns" for line, width in odd.items()]
    cure = "Complete or remove such rows, and quote any text that holds the separator."
    damage = [f"{path}, {listed(found)}, and the header has {len(names)}. {cure}"] * bool(odd)
    if len(blank) or odd:
        body = body.drop([*body.index[blank], *odd])
    if body.empty:
        raise UserError(*damage or [f"{path} has no rows under a header."])
    first = next(iter(body.iloc[-1].dropna()), "")
    if _is_total(str(first).strip()) and body.eq(first).to_numpy().sum() == 1:
        damage.append(f"{path}, row {body.index[-1]}: '{first}' sums up the other rows. Remove it.")
    return FileTable(path, with_decimal_marks(body.set_axis(names, axis=1), marks), False, damage)
