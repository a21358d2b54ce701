"""Parquet files, whose columns have types."""

import datetime
import decimal
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.readers.paths import check_table, reading
from experiments.readers.table import FileTable

_SCALARS = (str, int, float, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta, np.generic)


def _columns(name: str, column: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    """Yields numbers as they are, and other cells as text. Lists of one length become a column each."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        yield name, column.to_numpy()
        return
    known = column.dropna()
    if known.empty or isinstance(known.iloc[0], _SCALARS):
        codes, distinct = pd.factorize(column)  # A missing cell has the code −1.
        text = [str(cell).strip() for cell in distinct]
        if column.dtype.kind == "M" and all(cell.endswith(" 00:00:00") for cell in text):
            text = [cell.partition(" ")[0] for cell in text]
        yield name, np.array([*text, ""], object)[codes]
    elif np.asarray(known.iloc[0]).dtype.kind in "biuf" and known.map(len).nunique() == 1:
        check_table(Path(name), len(column) * len(known.iloc[0]))
        values = np.full((len(column), len(known.iloc[0])), np.nan)
        values[column.notna()] = np.stack(known.tolist())
        yield from ((f"{name}_{place}", each) for place, each in enumerate(values.T))
    else:
        yield name, np.full(len(column), None)


def read_parquet(path: Path, contents: bytes) -> FileTable:
    """An index that pandas saved comes first. If it has no name, it holds row names."""
    import pyarrow as pa
    from pyarrow import parquet

    with reading(path, "a Parquet file", pa.ArrowException):
        file = parquet.ParquetFile(io.BytesIO(contents))
        groups = [file.metadata.row_group(place) for place in range(file.num_row_groups)]
        chunks = [group.column(place) for group in groups for place in range(group.num_columns)]
        check_table(path, sum(max(chunk.num_values, chunk.total_uncompressed_size // 4) for chunk in chunks))
        # Text stays a dictionary, so that a long cell which is repeated in every row is held once.
        text = [column.path for column in file.schema if column.physical_type == "BYTE_ARRAY"]
        with pd.option_context("mode.string_storage", "python"):  # pandas 2.2 fails with the other storage.
            frame = pd.read_parquet(io.BytesIO(contents), engine="pyarrow", read_dictionary=text)
        if frame.empty:
            raise UserError(f"{path} has no rows.")
        counted = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
        index = (
            [] if counted else [(n or "", c) for n, c in zip(frame.index.names, _levels(frame), strict=True)]
        )
        pairs = [pair for name, column in [*index, *frame.items()] for pair in _columns(str(name), column)]
    names, columns = zip(*pairs, strict=True)
    return FileTable(path, [name.strip() for name in names], columns, np.arange(len(frame)) + 1)


def _levels(frame: pd.DataFrame) -> list[pd.Series]:
    return [pd.Series(frame.index.get_level_values(level)) for level in range(frame.index.nlevels)]
