"""The adapter for what an estimator is given: a dictionary of arrays, or a table with groups of columns."""

from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from fit_jax.data.cells.numerals import with_decimal_marks
from fit_jax.data.faults import Faults
from fit_jax.data.forms import NamedMatrix, as_named, is_numeric, row_count
from fit_jax.data.layouts import Layouts, selected
from fit_jax.frames import Frames
from sweep_jax.blocks import per_row


def refuse_missing(name: str, labels: Any) -> None:
    """Looks at the labels as given, since in an array of names a NaN has already become the name "nan"."""
    missing = pd.isna(np.asarray(labels, object))
    if np.ndim(missing) and missing.any():
        raise ValueError(f"{name} has a missing label (NaN) in row {np.argwhere(missing)[0, 0]}.")


def numbered(name: str, labels: Any, rows: Any) -> np.ndarray:
    """Returns a number from 0 for each label, in their sorted order. There must be one for each of `rows`."""
    labels = np.asarray(labels, object)
    if labels.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} needs one label for each row, not an array of shape {labels.shape}.")
    check_consistent_length(rows, column_or_1d(labels))
    refuse_missing(name, labels)
    return pd.factorize(labels.ravel(), sort=True)[0].astype(np.int32)


def sample_weights(given: Any, rows: int) -> np.ndarray:
    """Returns a checked copy of the weights."""
    weights = check_array(given, ensure_2d=False, dtype=float, copy=True, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight needs one weight for each of {rows} rows, not shape {weights.shape}."
        )
    if (weights < 0).any() or not weights.any():
        raise ValueError("The sample weights must not be negative, and must not all be zero.")
    return weights


def _is_cell(value: Any) -> bool:
    return pd.api.types.is_scalar(value) or isinstance(value, PurePath)


def _mixed(values: Any) -> pd.DataFrame | pd.Series | None:
    """Returns an array or a list of text, dates or mixed cells as a frame, or with one axis as a Series."""
    if isinstance(values, list | tuple):
        # NumPy would spell the numbers beside a text, and pad every text to the longest.
        values = np.array(values, object) if values and np.size(values[0]) < 2**12 else values
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "OUSTMm" or values.ndim not in (1, 2):
        return None
    if values.dtype.kind == "O" and not all(map(_is_cell, values.flat)):
        return None
    cells = values if values.dtype.kind in "Mm" else values.astype(object)
    found = (pd.Series(cells) if cells.ndim == 1 else pd.DataFrame(cells)).infer_objects()
    return None if is_numeric(found) else found


def as_table(table: Any) -> Any:
    """Returns one table as a DataFrame, a `NamedMatrix`, a sparse matrix or an array of numbers."""
    if isinstance(table := as_named(table), NamedMatrix):
        return table
    table = table if (mixed := _mixed(table)) is None else mixed
    if isinstance(table, pd.Series) and not is_numeric(table):
        return table.to_frame()
    if isinstance(table, pd.DataFrame) and table.size:
        return table
    return check_array(table, accept_sparse="csr", ensure_all_finite="allow-nan")


def values_of(name: str, values: Any) -> Any:
    """Returns one input as checked `Frames`, a DataFrame, a sparse matrix or an array of numbers."""
    if isinstance(values, Frames):
        frames = check_array(values.values, dtype=np.float32, allow_nd=True, copy=True)
        lengths, possible = np.asarray(values.lengths), range(frames.shape[1] + 1)
        if frames.ndim != 3 or lengths.shape != frames.shape[:1] or not np.isin(lengths, possible).all():
            raise ValueError(f"'{name}' needs N×T×D values, and N lengths from 0 to T.")
        return Frames(frames, lengths.astype(np.int32))
    values = values if (mixed := _mixed(values)) is None else mixed
    if isinstance(values, pd.Series | pd.Index | pd.Categorical) and not is_numeric(values):
        values = pd.DataFrame({name: values})
    if isinstance(values, pd.DataFrame) and values.size:
        return with_decimal_marks(values)
    finite: Any = "allow-nan" if sparse.issparse(values) else False
    array = check_array(values, "csr", ensure_all_finite=finite, allow_nd=True, ensure_2d=False)
    if not finite and array.dtype.kind == "f" and (bad := per_row(_unusable, array)).any():
        raise ValueError(
            f"'{name}' has infinity, or NaN in part of row {bad.argmax()} (from 0), and only tables are "
            "filled. Impute it, or make the whole row NaN if the modality is missing."
        )
    return array


def _unusable(block: np.ndarray) -> np.ndarray:
    gaps = np.isnan(flat := block.reshape(len(block), -1))
    return np.isinf(flat).any(axis=1) | (gaps.any(axis=1) & ~gaps.all(axis=1) & (block.ndim > 2))


def empty_rows(values: Any) -> np.ndarray:
    """Marks the rows that are all NaN."""
    if isinstance(values, Frames):
        return values.lengths == 0
    if sparse.issparse(values):
        return np.zeros(row_count(values), bool)
    if isinstance(values, pd.DataFrame):
        return values.isna().to_numpy().all(axis=1)
    return per_row(lambda block: np.isnan(block.reshape(len(block), -1)).all(axis=1), values)


def refuse_empty_rows(*inputs: Any) -> None:
    """An empty text or category is a value like any other."""
    numeric = all(isinstance(values, Frames) or is_numeric(values) for values in inputs)
    if numeric and (empty := np.all([empty_rows(values) for values in inputs], axis=0)).any():
        raise ValueError(f"Row {empty.argmax()} is NaN in every modality. Remove it.")


def modalities_of(data: Any, layouts: Layouts) -> dict[str, Any]:
    """Returns each modality of `Views` or of one table. A row of NaN stands for a sample that lacks it."""
    found, faults = {}, Faults()
    for name, layout in layouts.items():
        with faults.noted():
            found[name] = values_of(name, selected(name, data, layout))
    faults.refuse()
    refuse_empty_rows(*found.values())
    return found
