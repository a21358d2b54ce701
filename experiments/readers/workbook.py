"""Excel's `.xlsx` workbooks."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from experiments.harness.errors import listed
from experiments.readers.header import outline
from experiments.readers.paths import check_size, check_table, reading
from experiments.readers.table import FileTable
from fit_jax.npz import zip_entries


def _text(cell: object) -> str:
    """Spells a cell as a CSV file would. pandas gives NaN for an error such as #DIV/0!."""
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell).strip()


def read_workbook(path: Path, contents: bytes, expected: Collection[str]) -> FileTable:
    """Reads the first visible sheet that holds anything, with the values that its formulas last had."""
    with reading(path, "an .xlsx workbook", ParseError, AttributeError, IndexError):
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            size = sum(entry.file_size for entry in zip_entries(archive))
        check_size(path, size)
        check_table(path, size)
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(io.BytesIO(contents), "openpyxl") as book:
            sheets = [sheet for sheet in book.book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:  # One far cell makes a vast grid of a small file.
                check_table(path, (sheet.max_row or 0) * (sheet.max_column or 0))
            filled = [sheet.title for sheet in sheets if any(map(any, sheet.values))] or [0]
            grid = book.parse(filled[0], header=None, dtype=object, na_filter=False)
    if len(filled) > 1:
        warnings.warn(f"Of {path}, sheet '{filled[0]}' is read, and not {listed(filled[1:])}.", stacklevel=1)
    cells = np.frompyfunc(_text, 1, 1)(grid.to_numpy())
    cells = cells[:, (cells != "").any(axis=0).cumsum() > 0]  # A table need not start in column A.
    found = outline(path, enumerate(cells, start=1), expected, row_names=False)
    columns = list(cells[found.body, : len(found.names)].T)
    if empty := [name for name, column in zip(found.names, columns, strict=True) if name and not any(column)]:
        cure = "If they hold formulas, open the file in a spreadsheet and save it, which computes them."
        warnings.warn(f"In {path}, these columns have no values: {listed(empty)}. {cure}", stacklevel=1)
    return FileTable(path, found.names, columns, found.lines[found.body], found.damage)
