"""Matches rows and columns by their names, and by position only where one side has none."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fit_jax.data.cells.base import as_text, is_real
from fit_jax.data.faults import listed
from fit_jax.data.forms import NamedMatrix, as_named, as_pandas, taken


def row_names(values: Any) -> pd.Index | None:
    """Returns the index of a DataFrame, a Series, `Views` or a `NamedMatrix`, or AnnData's `obs_names`."""
    indexes = (getattr(values, name, None) for name in ("index", "obs_names"))
    return next((index for index in indexes if isinstance(index, pd.Index)), None)


def column_names(values: Any) -> list[str]:
    """Returns the names as text, or none if the columns are only counted."""
    names = values.columns if isinstance(values, pd.DataFrame | NamedMatrix) else pd.Index([])
    counted = names.equals(pd.RangeIndex(len(names)))
    return [] if counted else [name if isinstance(name, str) else as_text(name) for name in names]


def _counted(index: pd.Index) -> pd.Index:
    """Returns an unnamed index as numbers if it might hold row numbers, which AnnData keeps as text."""
    digits = index.inferred_type == "string" and all(name.isdecimal() and len(name) < 10 for name in index)
    return index.astype(int) if digits else index


def only_counts(index: pd.Index) -> bool:
    """Returns whether an index is the default one, which names nothing."""
    return index.name is None and _counted(index).equals(pd.RangeIndex(len(index)))


def is_shuffled(index: pd.Index) -> bool:
    """Returns whether an index holds the numbers of the default one in another order."""
    numbers, default = _counted(index), pd.RangeIndex(len(index))
    return is_real(numbers.dtype) and not numbers.equals(default) and numbers.sort_values().equals(default)


def by_position(first: pd.Index, second: pd.Index, names: str) -> bool:
    """Returns whether two indexes leave nothing to match. `names` is what a refusal calls their owners."""
    if first.equals(second):
        return True
    counter, other = (first, second) if only_counts(first) else (second, first)
    if not only_counts(counter):
        return False
    if len(other) != len(counter) or not is_shuffled(other):
        return True
    if other.name is None:
        raise ValueError(
            f"Of {names}, one has the default index and one has its numbers in another order. To pair the "
            "rows by those numbers, call sort_index(), and by position, reset_index(drop=True)."
        )
    return False


def aligned(data: Any, name: str, values: Any) -> Any:
    """Returns `values`, such as the labels, in the order of the rows of `data`.

    They may hold further rows. A dictionary or a list of Series has each of them aligned.
    """
    if isinstance(values, Mapping):
        return {key: aligned(data, name, each) for key, each in values.items()}
    if isinstance(values, list | tuple) and values and isinstance(values[0], pd.Series):
        return [aligned(data, name, each) for each in values]
    wanted, own = row_names(data), row_names(values := as_pandas(values))
    if wanted is None or own is None or wanted.equals(own):
        return values
    # Where the modalities came in different orders, a default index might follow any of them.
    if by_position(wanted, own, f"X and {name}") and getattr(data, "rows_are_joined", False) is not True:
        return values
    if (wanted.dtype.kind in "iuf") != (own.dtype.kind in "iuf"):
        wanted, own = wanted.map(as_text), own.map(as_text)
    cure = f"To pair the rows by position, give {name} as an array."
    if not own.is_unique:
        raise ValueError(f"{name} has other row names than X, and some repeat. Make them unique. {cure}")
    if ((rows := own.get_indexer(wanted)) < 0).any():
        raise ValueError(f"{name} lacks the rows {listed(wanted[rows < 0].tolist())} of X. {cure}")
    return taken(values, rows)


def places_of(wanted: Sequence[str], names: Sequence[str], where: str) -> Any:
    """Returns where `names` has each of the columns that a model was trained on."""
    if list(wanted) == list(names):
        return slice(None)
    index = pd.Index(names)
    if lacking := [name for name in wanted if name not in index]:
        raise ValueError(f"{where} has no column {listed(lacking)}, which the model was trained on.")
    if twice := index[index.duplicated() & index.isin(wanted)].unique().tolist():
        raise ValueError(f"{where} has several columns named {listed(twice)}. Make the names unique.")
    return index.get_indexer_for(pd.Index(wanted))


def columns_at(table: Any, places: Any) -> Any:
    """Returns some columns of a DataFrame, or those of a matrix without their names."""
    table = table.values if isinstance(table, NamedMatrix) else table
    if np.array_equal(np.arange(table.shape[1])[places], np.arange(table.shape[1])):
        return table  # A memory map is not copied.
    return getattr(table, "iloc", table)[:, places]


def with_columns(table: Any, wanted: Sequence[str], where: str = "X") -> Any:
    """Returns the columns that a model was trained on, as a DataFrame or a bare matrix.

    If either side has no names, they are all the columns in their order.
    """
    names = column_names(table := as_named(table))
    if not names and isinstance(table, pd.DataFrame) and set(wanted) <= set(map(str, table.columns)):
        names = list(map(str, table.columns)) if len(wanted) else []
    if names and len(wanted):
        return columns_at(table, places_of(wanted, names, where))
    if names and is_shuffled(table.columns):
        raise ValueError(f"The columns of {where} are numbered in another order. Call sort_index(axis=1).")
    return table.values if isinstance(table, NamedMatrix) else table
