"""CSV and TSV files, as people, spreadsheets, R and NumPy save them."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.readers import numerals
from experiments.readers.header import outline
from experiments.readers.paths import reading
from experiments.readers.table import FileTable

_SEPARATORS = "\t;|,"  # On a tie the first wins, since commas also stand in numbers.
_SAMPLE_LINES = 200
_MAX_CHARACTERS = 2**31 - 1


def _lines(path: Path, contents: bytes, encoding: str) -> list[str]:
    cure = "Name its encoding, as in --encoding=cp1252 or --encoding=utf-16, or save it as UTF-8."
    try:
        lines = io.TextIOWrapper(io.BytesIO(contents), encoding).readlines()
    except LookupError as error:
        raise UserError(
            f"--encoding: '{encoding}' is unknown. Give utf-8, cp1252, utf-16 or such."
        ) from error
    except UnicodeError as error:
        raise UserError(f"{path} is not text in {encoding}. {cure}") from error
    if any("\0" in line for line in lines):  # pandas would end the cell there.
        raise UserError(f"{path} holds NUL bytes, so it is not text in {encoding}. {cure}")
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    return lines


def _separator(sample: Sequence[str]) -> str:
    """Returns the one that gives the largest share of rows the same number of columns, above one.

    A count would favour a wrong separator, which cuts quoted text of several lines into several rows.
    """

    def rows(separator: str) -> list[list[str]]:
        return list(csv.reader(sample, delimiter=separator, skipinitialspace=True))

    def regularity(separator: str) -> float:
        widths = Counter(map(len, rows(separator)))
        return next((count / widths.total() for width, count in widths.most_common(1) if width > 1), 0)

    shares = {separator: regularity(separator) for separator in _SEPARATORS if separator in "".join(sample)}
    if any(shares.values()):
        return max(shares, key=shares.__getitem__)
    # Spaces separate the columns of `np.savetxt` and `write.table`, but also the words of one column.
    body = rows(" ")[1:]
    spaced = all(len(row) == len(body[0]) > 1 and any(map(numerals.is_number, row)) for row in body)
    return " " if body and spaced else "\t"


def read_delimited(path: Path, contents: bytes, encoding: str, expected: Collection[str]) -> FileTable:
    """pandas would pad a short row in silence, so a first pass counts each row's cells."""
    lines = _lines(path, contents, encoding)
    csv.field_size_limit(_MAX_CHARACTERS)
    sample = [line for line in lines[:_SAMPLE_LINES] if line.strip()]
    separator = _separator(sample)
    if separator == " ":
        lines[0] = lines[0].removeprefix("# ")
    # Among commas, a row may also be one cell too long because of a decimal comma without quotes.
    row_names = separator != "," or any(mark in line for line in sample for mark in '".')
    with reading(path, "a table", csv.Error):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        found = outline(path, ((reader.line_num, row) for row in reader), expected, row_names)
        kept = np.repeat(found.body, np.diff(found.lines, prepend=0))
        body = io.BytesIO("".join(itertools.compress(lines, kept)).encode())
    del lines, reader
    try:
        frame = pd.read_csv(
            body,
            sep=separator,
            header=None,
            usecols=range(len(found.names)),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        opened = found.lines[-2] + 1
        raise UserError(f'{path}, row {opened}: a " opens text that never ends. Close it.') from error
    columns = [np.frompyfunc(str.strip, 1, 1)(column) for column in frame.to_numpy().T]
    return FileTable(path, found.names, columns, found.lines[found.body], found.damage, separator in ", ")
