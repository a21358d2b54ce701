"""Selects and joins the user's modalities for an audit. They stay unencoded, in a dictionary by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data import arrays
from fit_jax.data.layouts import layouts_of, selected
from fit_jax.data.views import as_views
from fit_jax.frames import Frames, pooled

Sources = dict[str, Any]


def views_of(X: Any, modalities: Mapping[str, Any] | None, numbered: bool = False) -> Sources:
    """Splits a table into its modalities. A dictionary already is split.

    If `numbered`, the parts of an array are DataFrames whose columns are named by their positions in it.
    """
    data = as_views(X)
    if data is None:
        data = X if getattr(X, "ndim", 2) > 2 else arrays.as_table(X)
    if numbered and isinstance(data, np.ndarray) and data.ndim == 2:
        data = pd.DataFrame(data)
    return {m: _indexable(selected(m, data, at)) for m, at in layouts_of(data, modalities).items()}


def _indexable(x: Any) -> Any:
    if sparse.issparse(x):
        return x.tocsr()
    if isinstance(x, Frames | pd.DataFrame):
        return x
    return (
        x.to_frame() if isinstance(x, pd.Series) else np.asarray(x).reshape(len(x), *np.shape(x)[1:] or [1])
    )


def take(x: Any, rows: np.ndarray) -> Any:
    """Returns those rows of one modality. A table's index is dropped, since rows may come from several."""
    if isinstance(x, Frames):
        return Frames(x.values[rows], x.lengths[rows])
    return x.iloc[rows].reset_index(drop=True) if isinstance(x, pd.DataFrame) else x[rows]


def rows_of(views: Sources, rows: np.ndarray) -> Sources:
    return {name: take(x, rows) for name, x in views.items()}


def present(x: Any) -> np.ndarray:
    """Marks the rows that have a modality."""
    if isinstance(x, Frames):
        return np.asarray(x.lengths) > 0
    if sparse.issparse(x):
        return np.ones(x.shape[0], bool)
    return np.asarray(~np.asarray(pd.isna(x)).reshape(len(x), -1).all(axis=1))


def absent(x: Any) -> Any:
    """Returns a modality of the same shape that is missing in every row."""
    if isinstance(x, Frames):
        return Frames(np.zeros_like(x.values), np.zeros_like(x.lengths))
    if isinstance(x, pd.DataFrame):
        return pd.DataFrame(np.nan, x.index, x.columns)
    return np.full(x.shape if isinstance(x, np.ndarray) else (x.shape[0], 1), np.nan, np.float32)


def side_by_side(parts: Sequence[Any]) -> Any:
    """Joins modalities into one table. Arrays are flattened, and `Frames` are averaged over time."""
    if all(isinstance(x, pd.DataFrame) for x in parts):
        table = pd.concat(parts, axis=1)
        return table if table.columns.is_unique else table.set_axis(range(table.shape[1]), axis=1)
    dense = [
        x if sparse.issparse(x) else np.asarray(pooled(x) if isinstance(x, Frames) else x) for x in parts
    ]
    flat = [x.reshape(x.shape[0], -1) for x in dense]
    return sparse.hstack(flat, format="csr") if any(map(sparse.issparse, flat)) else np.hstack(flat)
