"""Brings any container to one of a few forms: pandas, `NamedMatrix`, arrays, sparse matrices and `Frames`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.cells.base import is_real
from fit_jax.data.cells.numbers import number_block
from fit_jax.data.faults import Faults
from fit_jax.frames import Frames
from sweep_jax.blocks import Lazy


@dataclass(frozen=True)
class NamedMatrix:
    """A dense or sparse matrix of numbers with names for its rows and columns, such as AnnData's `X`."""

    values: Any
    index: pd.Index
    columns: pd.Index

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape


def as_pandas(values: Any) -> Any:
    """Converts the frames and columns of Polars and Arrow, and fills a masked array with NaN or None."""
    if isinstance(values, np.ma.MaskedArray):
        blank: Any = np.nan if is_real(values.dtype) else None
        return np.where(values.mask, blank, values.data) if values.mask.any() else values.data
    library = type(values).__module__.partition(".")[0]
    if library == "pyarrow":
        return values.to_pandas()
    if library != "polars":
        return values
    frame = values.collect() if hasattr(values, "collect") else values
    if not hasattr(frame, "get_columns"):
        return _from_polars(frame).rename(frame.name)
    return pd.DataFrame({column.name: _from_polars(column) for column in frame.get_columns()})


def _from_polars(column: Any) -> pd.Series:
    """Goes through NumPy, since Polars' own conversion needs PyArrow."""
    cells, levels = column.to_numpy(), str(column.dtype).startswith(("Categorical", "Enum"))
    found = pd.Series(list(cells) if cells.ndim > 1 else cells, dtype="category" if levels else None)
    return found.dt.tz_localize("UTC") if getattr(column.dtype, "time_zone", None) else found


def as_named(values: Any) -> Any:
    """Returns what `as_pandas` does, or for an AnnData object its `X` as a `NamedMatrix`."""
    if isinstance(values, pd.DataFrame) or not hasattr(values, "var_names"):
        return as_pandas(values)
    if (x := (values.to_memory() if values.isbacked else values).X) is None:
        raise ValueError("The AnnData object has no X. Give the array that you want, such as a layer.")
    x = sparse.csr_array(x) if sparse.issparse(x) else np.asarray(x)
    return NamedMatrix(x, values.obs_names, values.var_names)


def row_count(values: Any) -> int:
    values = values.lengths if isinstance(values, Frames) else values
    return values.shape[0] if getattr(values, "shape", ()) else len(values)


def taken(values: Any, rows: np.ndarray) -> Any:
    """Returns some rows, by their positions."""
    if isinstance(values, Frames):
        return Frames(*(np.asarray(part)[rows] for part in values))
    if isinstance(values, NamedMatrix):
        return replace(values, values=values.values[rows], index=values.index[rows])
    if isinstance(values, list | tuple):
        return [values[row] for row in rows]
    return (sparse.csr_array(values) if sparse.issparse(values) else getattr(values, "iloc", values))[rows]


def is_numeric(values: Any) -> bool:
    """Returns whether an array, a Series or all columns of a DataFrame have a type of real numbers."""
    return all(map(is_real, values.dtypes if isinstance(values, pd.DataFrame) else [values.dtype]))


def numbers_of(name: str, values: Any) -> Any:
    """Returns a DataFrame of numbers as an array, and a sparse matrix as one that is dense on demand."""
    if sparse.issparse(values):
        rows = sparse.csr_array(values)
        return Lazy(lambda own: rows[own].toarray(), np.arange(rows.shape[0]))
    if not isinstance(values, pd.DataFrame):
        return values
    block = number_block(values, faults := Faults(), f"'{name}': ")
    faults.refuse()
    return block
