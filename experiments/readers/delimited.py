"""CSV and TSV files, as people, spreadsheets, R and NumPy save them."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.readers.header import TOP_ROWS, as_written, end, header, is_number, under
from experiments.readers.paths import reading
from experiments.readers.table import FileTable
from experiments.readers.wanted import Wanted
from fit_jax.data.cells.base import NULLS
from fit_jax.data.cells.numerals import decimal_marks

_SEPARATORS = "\t;|,"  # On a tie the first wins, since commas also stand in numbers.
_MAX_CHARACTERS = 2**31 - 1
_OPEN_QUOTE = 'a " opens text that runs into other rows. Close the quote, or remove it.'
_NOT_PLAIN = re.compile(rb"(?<![\d.])(0\d|[1-9]\d{0,2}\.\d{3}(?!\d))")  # a code, or perhaps thousands


def _lines(path: Path, contents: bytes, encoding: str) -> list[str]:
    cure = "Name its encoding, as in --encoding=cp1252 or --encoding=utf-16, or save it as UTF-8."
    try:
        lines = io.TextIOWrapper(io.BytesIO(contents), encoding).readlines()
    except LookupError as error:
        raise UserError(f"--encoding: '{encoding}' is unknown. Give one such as cp1252.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not text in {encoding}. {cure}") from error
    if any("\0" in line for line in lines):  # pandas would end the cell there.
        raise UserError(f"{path} holds NUL bytes, so it is not text in {encoding}. {cure}")
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    return lines


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(sample: Sequence[str]) -> str:
    """Returns the one that gives the largest share of rows the same number of columns, above one.

    A count would favour a wrong separator, which cuts quoted text of several lines into several rows.
    """

    def regularity(separator: str) -> float:
        widths = Counter(map(len, _reader(sample, separator)))
        return next((count / widths.total() for width, count in widths.most_common(1) if width > 1), 0)

    shares = {separator: regularity(separator) for separator in _SEPARATORS if separator in "".join(sample)}
    if any(shares.values()):
        return max(shares, key=shares.__getitem__)
    # Spaces separate the columns of `np.savetxt` and `write.table`, but also the words of one column.
    body = list(_reader(sample, " "))[1:]
    spaced = all(len(row) == len(body[0]) > 1 and any(map(is_number, row)) for row in body)
    return " " if body and spaced else "\t"


def _check_quotes(path: Path, records: dict[int, list[str]], separator: str, width: int) -> None:
    """Refuses a stray quote that joins rows. `records` has the lines of each row of several, by its first."""
    whole = [line.count(separator) == width - 1 for lines in records.values() for line in lines]
    for first, lines in records.items():
        try:
            list(_reader(lines, separator, strict=True))
            stray = width > 1 and len(whole) > 2 and all(whole)
        except csv.Error:
            stray = True
        if stray:
            raise UserError(f"{path}, row {first}: {_OPEN_QUOTE}")


def _rows(path: Path, lines: list[str], top: int, separator: str, width: int) -> tuple[Any, dict[int, int]]:
    """Returns the line of each row after `top`, and the widths of the odd ones, which pandas pads or cuts."""
    numbers = checked = np.arange(top, len(lines)) + 1
    if not (quoted := any('"' in line for line in lines)):
        checked = numbers[[line.count(separator) != width - 1 for line in lines[top:]]]
    reader = _reader((lines[line - 1] for line in checked.tolist()), separator)
    shapes = [(reader.line_num, len(row), end(row)) for row in reader]
    last, widths, ends = np.array(shapes, int).reshape(-1, 3).T
    last, odd = checked[last - 1], (ends > width) | ((ends > 0) & (widths < width))
    if quoted:
        spans = itertools.pairwise([top, *(numbers := last).tolist()])
        _check_quotes(path, {a + 1: lines[a:b] for a, b in spans if b > a + 1}, separator, width)
    return numbers, dict(zip(last[odd].tolist(), widths[odd].tolist(), strict=True))


def _plain(columns: Sequence[Sequence[str]], text: bytes) -> list[int]:
    """Returns the columns whose first cells show that pandas reads them as their kind would, but faster."""
    whole = [place for place, cells in enumerate(columns) if "".join(cells).replace("-", "").isdecimal()]
    uncoded = [place for place, cells in enumerate(columns) if not re.search(r" 0\d", " ".join(["", *cells]))]
    fractions = [place for place in uncoded if decimal_marks(columns[place]) == "."]
    return fractions + (whole if whole and not _NOT_PLAIN.search(text) else [])


def read_delimited(path: Path, contents: bytes, wanted: Wanted) -> FileTable:
    """All but plain numbers stay text, so that the rules for a DataFrame's text decide what they are."""
    lines = _lines(path, contents, wanted.encoding)
    csv.field_size_limit(_MAX_CHARACTERS)
    sample = [line for line in lines[:TOP_ROWS] if line.strip()]
    if (separator := _separator(sample)) == " ":
        lines[0] = lines[0].removeprefix("# ")
    with reading(path, "a table", csv.Error):
        reader = _reader(lines, separator)
        filled = ((reader.line_num, [cell.strip() for cell in row]) for row in reader if end(row))
        first = dict(itertools.islice(filled, TOP_ROWS))
        place = header(path, rows := list(first.values()), wanted)
        top, names, body = list(first)[place], rows[place][: end(rows[place])], rows[place + 1 :]
        # R leaves the row names unnamed. But among commas, an unquoted decimal comma also adds a cell.
        by_r = separator != "," or any(mark in line for line in sample for mark in '".')
        if by_r and names[0] and body and min(map(len, body)) == max(map(end, body)) == len(names) + 1:
            names = ["", *names]
        numbers, odd = _rows(path, lines, top, separator, len(names))
    text = "".join([separator.join(map(str, range(len(names)))), "\n", *lines[top:]]).encode()
    del lines, reader, filled
    columns, exact = list(itertools.zip_longest(*body[:20], fillvalue="")), as_written(names, wanted)
    plain = {place for place in _plain(columns[: len(names)], text) if not exact[place]}
    try:
        frame = pd.read_csv(
            io.BytesIO(text),
            sep=separator,
            usecols=range(len(names)),
            index_col=False,
            dtype={place: object for place in range(len(names)) if place not in plain},
            na_values={place: NULLS[:1] if kept else NULLS for place, kept in enumerate(exact)},
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            float_precision="round_trip",
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise UserError(f"{path}, row {numbers[-1]}: {_OPEN_QUOTE}") from error
    return under(path, names, frame.set_axis(numbers), odd, decimal_marks(itertools.chain(*body[:20])))
