"""Finds the rows that belong together, so that no split or fold puts them on two sides."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fit_jax.data.cells.base import distinct_texts
from fit_jax.data.cells.inference import id_columns
from fit_jax.data.cells.paths import by_contents
from fit_jax.data.forms import NamedMatrix, as_named, numbers_of, taken
from fit_jax.frames import Frames
from sweep_jax.blocks import per_row

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 1000, 200
_NATURAL = 0.25  # Repeats are natural if chance would give a row this many twins.
_LONG_TEXT = 20  # characters


def repeated_id(table: pd.DataFrame, declared: Collection[str] = ()) -> pd.Series | None:
    """Returns the first column of ids in which some repeat, unless a kind is `declared` for it."""
    columns = table.loc[:, ~table.columns.duplicated()]
    if isinstance(table.index.name, str) and table.index.name not in columns:
        columns = columns.reset_index()
    found = (columns[name] for name in id_columns(columns) if name not in declared)
    return next((cells for cells in found if cells.dropna().duplicated().any()), None)


def id_numbers(ids: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Returns a number from 0 for each id, and their names. A row without one is a group of its own."""
    numbers, names = distinct_texts(ids)
    return np.where(numbers < 0, len(names) - 1 + np.cumsum(numbers < 0), numbers), names.tolist()


def together(
    inputs: Iterable[Any], groups: np.ndarray | None = None, kinds: Mapping[str, str] = {}
) -> np.ndarray | None:
    """Returns a number from 0 for each row, which the rows that belong together share, or None if none do.

    Those are the rows of one of the `groups`, or else of one repeated id, and identical rows, unless the
    features take so few values that repeats are natural. `inputs` holds each modality's values before they
    are encoded. The columns that `kinds` declares otherwise are no ids.
    """
    features, declared = [], [name for name, kind in kinds.items() if kind != "id"]
    for values in map(as_named, inputs):
        values = values.to_frame() if isinstance(values, pd.Series) else values
        if isinstance(values, pd.DataFrame):
            if groups is None and (ids := repeated_id(values, declared)) is not None:
                groups = id_numbers(ids)[0]
            unused = [name for name in id_columns(values) if name not in declared]
            values = by_contents(values.drop(columns=unused) if len(unused) < values.shape[1] else values)
        features.append(values.values if isinstance(values, NamedMatrix) else values)
    return _with_copies(features, groups)


def _with_copies(inputs: list[Any], groups: np.ndarray | None) -> np.ndarray | None:
    digests = pd.DataFrame({place: row_digests(each) for place, each in enumerate(inputs)})
    copies = pd.factorize(pd.util.hash_pandas_object(digests, index=False))[0]
    _, first, sizes = np.unique(copies, return_index=True, return_counts=True)
    if len(first) == (rows := len(copies)) or len(first) < 2 * np.sqrt(rows):
        return groups
    sample = np.sort(np.random.default_rng(0).permutation(first)[:_SAMPLE_ROWS])
    if rows * np.prod([_chance_of_a_tie(taken(each, sample)) for each in inputs]) > _NATURAL:
        return groups
    # A row that makes up much of the data, such as one of zeros, is a common value.
    copies = np.where(sizes[copies] > rows / 5, len(first) + np.arange(rows), copies)
    if groups is None:
        return pd.factorize(copies)[0].astype(np.int32)
    size = groups.max() + 1
    links = sparse.coo_array((np.ones(rows), (groups, size + copies)), (size + 2 * rows,) * 2)
    merged = pd.factorize(connected_components(links, directed=False)[1][groups])[0].astype(np.int32)
    # Copies that chain nearly all groups into one would leave nothing to hold out.
    return merged if merged.max() + 1 >= min(len(np.unique(groups)), 5) else groups


def row_digests(values: Any) -> np.ndarray:
    """Returns a number for each row, which identical rows share."""
    if isinstance(values, pd.DataFrame):
        try:
            return pd.util.hash_pandas_object(values, index=False).to_numpy()
        except TypeError:  # Cells hold lists, which the encoding refuses by name.
            return np.arange(len(values))

    def digests(block: Any) -> np.ndarray:
        rows = zip(*(np.asarray(part).reshape(len(part), -1) for part in jax.tree.leaves(block)), strict=True)
        found = (hashlib.sha1(b"".join(part.tobytes() for part in row)).digest()[:8] for row in rows)
        return np.frombuffer(b"".join(found), np.uint64)

    return per_row(digests, numbers_of("", values))


def _chance_of_a_tie(values: Any) -> float:
    """Returns how often two rows would be identical if the columns were independent."""
    if not isinstance(values, pd.DataFrame):
        values = np.asarray(values.values if isinstance(values, Frames) else numbers_of("", values))
        values = values.reshape(len(values), -1)
        values = values[:, np.argsort(-(values != values[0]).sum(axis=0))[:_SAMPLE_COLUMNS]]
    chance = 1.0
    for _, cells in pd.DataFrame(values).iloc[:, :_SAMPLE_COLUMNS].items():
        shares = cells.value_counts(normalize=True, dropna=False)
        if cells.dtype.kind == "f":
            fine = ~np.isclose(known := cells.dropna().to_numpy(float), known.round(3), rtol=2e-7, atol=0)
        else:
            fine = cells.astype(str).str.len().to_numpy() > _LONG_TEXT
        # Measurements and sentences that mostly differ do not tie by chance.
        chance *= 0 if min(len(shares), fine.sum()) > len(cells) / 2 else (shares**2).sum()
    return chance
