"""The forms in which values come: arrays, sparse matrices, and the frames of pandas and Polars."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.cells.numbers import is_real, number_block
from fit_jax.data.faults import Faults
from fit_jax.frames import Frames
from sweep_jax.blocks import Lazy


def as_pandas(values: Any) -> Any:
    """Returns a frame or a Series of Polars as one of pandas, and anything else as it is."""
    if not type(values).__module__.startswith("polars"):
        return values
    frame = values.collect() if hasattr(values, "collect") else values
    if not hasattr(frame, "get_columns"):
        return pd.Series(_from_polars(frame), name=frame.name)
    return pd.DataFrame({column.name: _from_polars(column) for column in frame.get_columns()})


def row_count(values: Any) -> int:
    values = values.lengths if isinstance(values, Frames) else values
    return values.shape[0] if sparse.issparse(values) else len(values)


def is_numeric(values: Any) -> bool:
    """Returns whether an array, a Series or all columns of a DataFrame have a type of real numbers."""
    return all(map(is_real, values.dtypes if isinstance(values, pd.DataFrame) else [values.dtype]))


def _from_polars(column: Any) -> Any:
    """Goes through NumPy, since Polars' own conversion needs PyArrow."""
    cells = column.to_numpy()
    if cells.ndim > 1:
        return list(cells)
    return pd.Categorical(cells) if str(column.dtype).startswith(("Categorical", "Enum")) else cells


def dense_rows(matrix: Any) -> Lazy:
    """Returns a sparse matrix as an array whose rows are made dense on demand."""
    rows = sparse.csr_array(matrix)
    return Lazy(lambda own: rows[own].toarray(), np.arange(rows.shape[0]))


def numbers_of(name: str, values: Any) -> Any:
    """Returns an array for a sparse matrix or a DataFrame of numbers, and anything else as it is."""
    if sparse.issparse(values):
        return dense_rows(values)
    if not isinstance(values, pd.DataFrame):
        return values
    block = number_block(values, faults := Faults(), f"'{name}': ")
    faults.refuse()
    return block
