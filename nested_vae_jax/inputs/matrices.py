"""Takes the values out of an AnnData object or a table, and matches their columns by name."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.arrays import values_of
from fit_jax.data.faults import listed
from fit_jax.data.forms import NamedMatrix, as_named, as_pandas, row_count
from fit_jax.data.names import aligned, column_names, row_names, with_columns

_MAX_LACKING = 0.2  # of the columns
_WIDE = 50  # columns of a DataFrame, from which on they are taken for genes or the like


def is_anndata(data: Any) -> bool:
    return not isinstance(data, pd.DataFrame) and hasattr(data, "obs") and hasattr(data, "var_names")


def table_of(data: Any, layer: str | None) -> Any:
    """Returns what `as_named` does. Of an AnnData object, `layer` names a layer or an entry of `obsm`."""
    if layer is None or not is_anndata(data):
        return as_named(data)
    if layer in data.layers:
        x = data.layers[layer]
        x = sparse.csr_array(x) if sparse.issparse(x) else np.asarray(x)
        return NamedMatrix(x, data.obs_names, data.var_names)
    if layer not in data.obsm:
        held = listed([*data.layers, *data.obsm]) or "none"
        raise ValueError(f"The AnnData object has no layer or entry of obsm named {layer!r}. It has {held}.")
    x = data.obsm[layer]
    return x if isinstance(x, pd.DataFrame) else NamedMatrix(x, data.obs_names, pd.RangeIndex(x.shape[1]))


def with_genes(table: Any, wanted: Sequence[str]) -> Any:
    """Works as `with_columns`, but a few of many columns may be lacking, which are then NaN."""
    names = column_names(table)
    lacking = list(pd.Index(wanted).difference(names, sort=False)) if names and len(wanted) else []
    many = isinstance(table, NamedMatrix) or len(wanted) >= _WIDE
    if not (many and 0 < len(lacking) <= _MAX_LACKING * len(wanted)):
        return with_columns(table, wanted)
    warnings.warn(
        f"X lacks {len(lacking):,} of the {len(wanted):,} columns that the model was trained on: "
        f"{listed(lacking)}.",
        stacklevel=2,
    )
    blanks, columns = np.full((row_count(table), len(lacking)), np.nan, np.float32), pd.Index(names + lacking)
    if isinstance(table, pd.DataFrame):
        return with_columns(
            pd.concat([table, pd.DataFrame(blanks, table.index)], axis=1).set_axis(columns, axis=1), wanted
        )
    if sparse.issparse(table.values):
        joined = sparse.csr_array(sparse.hstack([table.values, sparse.csr_array(blanks)]))
    else:
        joined = np.hstack([table.values, blanks])
    return with_columns(NamedMatrix(joined, table.index, columns), wanted)


def stacked(first: Any, second: Any, layer: str | None) -> Any:
    """Returns the rows of both, the first's on top. Their rows and columns are matched by name."""
    first, second = table_of(first, layer), table_of(as_pandas(second), layer)
    if row_count(first) != row_count(second):
        counts = f"{row_count(first):,} and {row_count(second):,} rows"
        raise ValueError(f"first and second must have one shape, with a row for each pair, not {counts}.")
    names, others = column_names(first), column_names(second)
    if names and others and (odd := pd.Index(names).symmetric_difference(others, sort=False).tolist()):
        raise ValueError(f"first and second must have the same columns, but only one has {listed(odd)}.")
    second = aligned(first, "second", second) if row_names(second) is not None else second
    a, b = values_of("first", with_columns(first, names)), values_of("second", with_columns(second, names))
    if a.shape != b.shape:
        raise ValueError(f"first {a.shape} and second {b.shape} must have one shape, a row a pair.")
    if isinstance(a, pd.DataFrame) and isinstance(b, pd.DataFrame):
        return pd.concat([a, b.set_axis(a.columns, axis=1)], ignore_index=True)
    if sparse.issparse(a) or sparse.issparse(b):
        both = sparse.vstack([sparse.csr_array(a), sparse.csr_array(b)], format="csr")
    elif (np.asarray(a).dtype == np.uint8) != (np.asarray(b).dtype == np.uint8) and a.ndim > 2:
        raise ValueError("One of first and second is uint8 and the other is not. Give both on one scale.")
    else:
        both = np.concatenate([a, b])
    return (
        NamedMatrix(both, pd.RangeIndex(both.shape[0]), first.columns)
        if isinstance(first, NamedMatrix)
        else both
    )
