"""Parquet files, and folders that hold one table in parts."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.readers.paths import check_table, reading
from experiments.readers.table import FileTable
from fit_jax.data.names import only_counts


def is_in_parts(path: Path) -> bool:
    """Returns whether a folder is one table, as Spark, Dask and `partition_cols` write it."""
    patterns = ["*"] if path.suffix.casefold() == ".parquet" else ["part[-.]*.parquet", "*=*/**/*.parquet"]
    return path.is_dir() and any(next(path.glob(pattern), None) for pattern in patterns)


def _columns(name: str, column: pd.Series) -> Iterator[pd.Series]:
    """Lists of numbers that all have one length become a column each."""
    known = column.dropna() if column.dtype == object else column[:0]
    first = next(iter(known), None)
    if not (isinstance(first, np.ndarray) and first.dtype.kind in "biuf" and known.map(len).nunique() == 1):
        yield column.rename(name)
        return
    check_table(Path(name), len(column) * len(first))
    table = pd.DataFrame(np.stack(known.tolist()), known.index).reindex(column.index)
    yield from (cells.rename(f"{name}_{place}") for place, cells in table.items())


def read_parquet(path: Path, contents: bytes | None) -> FileTable:
    """An index that pandas saved comes first. If it has no name, it holds row names."""
    import pyarrow as pa
    from pyarrow import parquet

    with reading(path, "a Parquet file", pa.ArrowException):
        parts = parquet.ParquetDataset(path).files if contents is None else [io.BytesIO(contents)]
        files = [parquet.read_metadata(part) for part in parts]
        groups = [file.row_group(place) for file in files for place in range(file.num_row_groups)]
        chunks = [group.column(place) for group in groups for place in range(group.num_columns)]
        check_table(path, sum(max(chunk.num_values, chunk.total_uncompressed_size // 4) for chunk in chunks))
        if not sum(file.num_rows for file in files):
            raise UserError(f"{path} has no rows.")
        # Text is read as a dictionary, so that a long cell which is repeated in every row is held once.
        schema = files[0].schema.to_arrow_schema()
        text = [each.name for each in schema if each.type in (pa.string(), pa.large_string(), pa.binary())]
        with pd.option_context("mode.string_storage", "python"):  # pandas 2.2 fails with the other storage.
            frame = pd.read_parquet(path if contents is None else parts[0], "pyarrow", read_dictionary=text)
    saved = (schema.pandas_metadata or {}).get("columns", ())  # Arrow restores only categories of text.
    levels = {each["name"]: "category" for each in saved if each["pandas_type"] == "categorical"}
    types = dict.fromkeys(text, "object") | levels
    frame = frame.astype({name: kind for name, kind in types.items() if name in frame})
    numbered_parts = contents is None and frame.index.name is None and frame.index.has_duplicates
    if not (only_counts(frame.index) or numbered_parts):
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    columns = [each for name, column in frame.items() for each in _columns(str(name).strip(), column)]
    return FileTable(path, pd.concat(columns, axis=1))
