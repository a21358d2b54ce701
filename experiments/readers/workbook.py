"""Excel's `.xlsx` workbooks."""

import io
import itertools
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, listed
from experiments.readers.header import TOP_ROWS, as_written, end, header, under
from experiments.readers.paths import check_size, check_table, reading
from experiments.readers.table import FileTable
from experiments.readers.wanted import Wanted
from fit_jax.data.cells.base import NULLS, as_text
from fit_jax.data.columns import key
from fit_jax.npz import zip_entries

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_NOT_COMPUTED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def _sheet(path: Path, book: Any, wanted: str) -> Any:
    """Returns the sheet of that name, or the only visible one with a table. Notes have one cell a row."""
    widths = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # The size that a sheet declares may be wrong either way.
        top = itertools.islice(sheet.values, TOP_ROWS if sheet.sheet_state == "visible" else 0)
        widths[sheet] = min(2, max((len(row) - row.count(None) for row in top), default=0))
    named = [sheet for sheet in widths if key(sheet.title) == key(wanted)]
    if len(found := named or [sheet for sheet in widths if widths[sheet] == max(widths.values())]) > 1:
        titles = listed([sheet.title for sheet in found])
        raise UserError(f"{path} has the sheets {titles}. Choose one with --sheet, or put all rows on one.")
    return found[0]


def _grid(path: Path, sheet: Any) -> pd.DataFrame:
    """Returns the cells by row and column. An error, such as #DIV/0!, is empty."""
    rows, width = {}, 0
    for line, row in enumerate(sheet.rows, start=1):
        if row:
            rows[line] = [None if c.data_type == "e" or not str(c.value).strip() else c.value for c in row]
            if len(row) > width or not line % TOP_ROWS:  # Far cells make a vast grid of a small file.
                check_table(path, line * (width := max(width, len(row))))
    grid = pd.DataFrame(list(rows.values()), list(rows), dtype=object).dropna(how="all")
    return grid.loc[:, grid.notna().any().cummax()]  # A table need not start in column A.


def read_workbook(path: Path, contents: bytes, wanted: Wanted) -> FileTable:
    """Reads one sheet, with the values that its formulas last had."""
    from openpyxl import load_workbook, utils

    damage = ParseError, AttributeError, IndexError
    with reading(path, "an .xlsx workbook", *damage), warnings.catch_warnings(action="ignore"):
        archive = zipfile.ZipFile(file := io.BytesIO(contents))
        check_size(path, size := sum(entry.file_size for entry in zip_entries(archive)))
        check_table(path, size)
        sheet = _sheet(path, load_workbook(file, read_only=True, data_only=True), wanted.sheet)
        grid, xml = _grid(path, sheet), archive.read(sheet._worksheet_path)
    if formula := _NOT_COMPUTED.search(xml):
        cure = "Open the file in a spreadsheet and save it, which computes them."
        raise UserError(f"{path} has formulas without values, as in {formula[1].decode()}. {cure}")
    top = [["" if cell is None else as_text(cell) for cell in row] for row in grid[:TOP_ROWS].to_numpy()]
    place = header(path, top, wanted)
    names, body = top[place][: end(top[place])], grid.iloc[place + 1 :].copy()
    for left, first, right, last in (utils.range_boundaries(each.decode()) for each in _MERGED.findall(xml)):
        if first in body.index and left - 1 in body:
            body.loc[first:last, left - 1 : right - 1] = body.at[first, left - 1]
    beyond, body = body.iloc[:, len(names) :].notna().sum(axis=1), body.iloc[:, : len(names)]
    body = body.mask(body.isin(NULLS) & ~np.array(as_written(names, wanted))).infer_objects()
    return under(path, names, body, (beyond[beyond > 0] + len(names)).to_dict())
