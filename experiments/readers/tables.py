"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import fnmatch
import functools
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, choices
from experiments.readers.paths import reading
from sweep_jax import memory

SUFFIXES = (".csv", ".tsv", ".txt")

_BYTES_PER_BYTE = 8  # of memory for the file's
_SEPARATORS = "\t;|,"  # On a tie the first wins, since commas also stand in numbers.
_MISSING = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "?"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")


def key(name: str) -> str:
    """Equal for names that differ only in letter case or spaces."""
    return " ".join(name.split()).casefold()


@dataclass(frozen=True)
class Table:
    """`cells` are stripped text. `lines` has each row's line in the file, from 1."""

    path: Path
    names: list[str]
    cells: np.ndarray
    lines: np.ndarray

    def has(self, name: str) -> bool:
        return key(name) in self._places

    def matches(self, pattern: str) -> list[str]:
        """The column of that name, or else those that fit it as a range first:last or a pattern with *."""
        if self.has(pattern):
            return [self.names[self.place(pattern)]]
        first, _, last = pattern.partition(":")
        if self.has(first) and self.has(last):
            return self.names[self.place(first) : self.place(last) + 1]
        return [name for name in self.names if name and fnmatch.fnmatchcase(key(name), key(pattern))]

    def first_of(self, flag: str, *names: str) -> str:
        if not any(map(self.has, names)):
            raise UserError(
                f"--{flag}: {self.path} has no column '{names[0]}'. {choices(names[0], self.names)}"
            )
        return next(filter(self.has, names))

    def text(self, name: str) -> np.ndarray:
        """A column in which no cell may be empty."""
        column = self.cells[:, self.place(name)]
        self.refuse(np.array([[cell.casefold() in _MISSING] for cell in column]), [name], "is missing")
        return column.astype(str)

    def values(self, name: str) -> np.ndarray:
        """Labels: floats if any is written with a fraction, and otherwise text, so that 007 stays 007."""
        column = self.text(name)
        numeric = np.array(
            [bool(_NUMBER.fullmatch(cell.replace(",", ".").replace("−", "-"))) for cell in column]
        )
        fractions = any(re.search("[.,eE]", cell) for cell in column[numeric])
        return self.numbers([name])[:, 0] if fractions and numeric.mean() > 0.5 else column

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Rows × columns, with NaN for an empty cell."""
        cells = self.cells[:, [self.place(name) for name in names]]
        codes, distinct = pd.factorize(cells.ravel())
        values = np.array([self._number(cell) for cell in distinct], float)[codes].reshape(cells.shape)
        style = "a decimal comma, as elsewhere in it" if self._decimal_comma else "a decimal point"
        self.refuse(np.isinf(values), names, f"is no plain number. Write it with {style}, and no separators")
        return values

    def refuse(self, bad: np.ndarray, names: Sequence[str], problem: str) -> None:
        """Names the first cell of `bad`, which is rows × `names`."""
        if bad.any():
            row, column = np.argwhere(bad)[0]
            cell = self.cells[row, self.place(names[column])]
            raise UserError(
                f"{self.path}, row {self.lines[row]}, column '{names[column]}': {cell!r} {problem}."
            )

    def _number(self, cell: str) -> float:
        """Infinite if it is none, or if its comma or point might separate thousands."""
        if cell.casefold() in _MISSING:
            return np.nan
        if self._decimal_comma and _THOUSANDS.fullmatch(cell) and "." in cell:
            return np.inf
        plain = (cell.replace(",", ".") if self._decimal_comma else cell).replace("−", "-")
        plain = {"true": "1", "false": "0"}.get(plain.casefold(), plain)
        return float(plain) if _NUMBER.fullmatch(plain) else np.inf

    @functools.cached_property
    def _decimal_comma(self) -> bool:
        cells = (cell for cell in self.cells.flat if "," in cell)
        return any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(key(name), []).append(place)
        return {name: found for name, found in places.items() if name}

    def place(self, name: str) -> int:
        if not self.has(name):
            raise UserError(f"{self.path} has no column '{name}'. {choices(name, self.names)}")
        if len(places := self._places[key(name)]) > 1:
            raise UserError(f"{self.path} has {len(places)} columns named '{name}'. Rename all but one.")
        return places[0]


def _rows(text: str, separator: str) -> dict[int, list[str]]:
    """By line, without the blank ones."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    stripped = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return {line: row for line, row in stripped if any(row)}


def _regularity(text: str, separator: str) -> int:
    """How many of the first rows have the usual number of columns; 0 if that is one."""
    start = "\n".join(text.split("\n", 200)[:200])
    lines = (line for line in start.split("\n") if line.strip())
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return next((count for width, count in widths.most_common(1) if width > 1), 0)


def read_table(path: Path) -> Table:
    """The header is the first row that fills most of the columns. What stands above it is a title."""
    memory.require(_BYTES_PER_BYTE * path.stat().st_size, f"The table {path}", "Save it with np.savez.")
    with reading(path, "a table in UTF-8", csv.Error):
        text = path.read_text("utf-8-sig")
        rows = _rows(text, max(_SEPARATORS, key=lambda separator: _regularity(text, separator)))
    ends = {line: max(place for place, cell in enumerate(row) if cell) + 1 for line, row in rows.items()}
    usual = max(Counter(ends.values()).items(), default=(0, 0), key=lambda pair: pair[::-1])[0]
    top = next(
        (n for n, row in rows.items() if ends[n] >= usual or 2 * sum(map(bool, row)) > usual > 4), None
    )
    body = {line: row for line, row in rows.items() if top is not None and line > top}
    if top is None or not body:
        raise UserError(f"{path} has no rows under a header.")
    names = rows[top][: ends[top]]
    counted = [name for name in names if name.isdecimal()]
    if any(re.fullmatch(r"[+-]?\d*[.,]\d+([eE].*)?", name) for name in names) or len(set(counted)) < len(
        counted
    ):
        raise UserError(f"{path}, row {top}: these are numbers, not names. Give the table a header.")
    for line, row in body.items():
        if not ends[line] <= len(names) <= len(row):
            raise UserError(
                f"{path}, row {line} has {len(row)} columns, and the header in row {top} has {len(names)}. "
                "Complete that row or remove it, and quote any text that holds the separator."
            )
    return Table(
        path, names, np.array([row[: len(names)] for row in body.values()], object), np.array(list(body))
    )
