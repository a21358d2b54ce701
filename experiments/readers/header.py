"""Finds a table's header among titles and blank rows, and the rows that fit under it."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.harness.errors import UserError, listed
from experiments.readers import numerals
from fit_jax.data.columns import key

_TITLE_ROWS = 200


class Outline(NamedTuple):
    """`body` marks the rows that hold data. `damage` names those that do not fit the header."""

    names: list[str]
    lines: np.ndarray
    body: np.ndarray
    damage: list[str]


def _end(row: Sequence[str]) -> int:
    """Returns the number of cells up to the last that is filled."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return end


def _header(rows: Sequence[list[str]], usual: int, expected: Collection[str]) -> int:
    """Returns the first row that fills most of the `usual` columns, unless another has better names."""
    filled = (_end(row) >= usual or 2 * sum(map(bool, row)) > usual > 4 for row in rows)
    top = next((place for place, full in enumerate(filled) if full), 0)

    def is_expected(row: list[str]) -> bool:
        return any(key(cell.removeprefix("# ")) in expected for cell in row)

    if is_expected(rows[top]):
        return top
    for place, row in enumerate(rows[: top + 5]):
        if place == top - 1 and _end(row) == usual - 1:  # It may be R's, which does not name the row names.
            if is_expected(row) or any(map(numerals.is_fraction, rows[top])):
                return place
        elif place > top and is_expected(row) and not any(map(numerals.is_number, row)):
            between = (cell for title in rows[top:place] for cell in title)
            if any(map(numerals.is_number, rows[min(place + 1, len(rows) - 1)])) and not any(
                map(numerals.is_fraction, between)
            ):
                return place
    return top


def outline(
    path: Path, rows: Iterable[tuple[int, Sequence[str]]], expected: Collection[str], row_names: bool
) -> Outline:
    """Reads through `rows`, each with its line. `expected` holds keys of names that the header may have.

    With `row_names`, a header may lack the first column's name, as R's `write.table` leaves it out.
    """
    shapes, first = [], list[list[str]]()
    for line, row in rows:
        shapes.append((line, len(row), end := _end(row)))
        if end and len(first) < _TITLE_ROWS:
            first.append([cell.strip() for cell in row])
    lines, widths, ends = np.array(shapes, int).reshape(-1, 3).T
    if len(filled := np.flatnonzero(ends)) < 2:
        raise UserError(f"{path} has no rows under a header.")
    usual = max(Counter(ends[filled].tolist()).items(), key=lambda pair: pair[::-1])[0]
    place = _header(first, usual, expected)
    top, names = filled[place], first[place][: _end(first[place])]
    if not (body := (ends > 0) & (lines > lines[top])).any():
        raise UserError(f"{path} has no rows under a header.")
    if row_names and names[0] and widths[body].min() == ends[body].max() == len(names) + 1:
        names = ["", *names]
        message = f"The header of {path} is one name short, so its first column is taken as row names."
        warnings.warn(message, stacklevel=1)
    odd, damage = body & ((ends > len(names)) | (widths < len(names))), []
    if odd.any():
        found = [
            f"row {line} has {width} columns" for line, width in zip(lines[odd], widths[odd], strict=True)
        ]
        damage.append(
            f"{path}, {listed(found)}, and the header in row {lines[top]} has {len(names)}. "
            "Complete or remove such rows, and quote any text that holds the separator."
        )
        if not (body := body & ~odd).any():
            raise UserError(*damage)
    return Outline(names, lines, body, damage)
