"""Finds the rows that belong together, so that no split or fold puts them on two sides."""

import hashlib
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fit_jax.data.forms import NamedMatrix, numbers_of, taken
from fit_jax.frames import Frames
from sweep_jax.blocks import per_row

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 1000, 200
_NATURAL = 0.25  # Repeats are natural if chance would give a row this many twins.
_LONG_TEXT = 20  # characters


def together(inputs: Iterable[Any], groups: np.ndarray | None = None) -> np.ndarray | None:
    """Returns `groups`, numbered from 0 and merged so that identical rows share one.

    `inputs` holds each modality's values before they are encoded. Without copies, or where the features take
    so few values that repeats are natural, `groups` is returned as it is.
    """
    inputs = [each.values if isinstance(each, NamedMatrix) else each for each in inputs]
    digests = pd.DataFrame({place: _digests(each) for place, each in enumerate(inputs)})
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
    links = sparse.coo_array(
        (np.ones(rows), (groups, groups.max() + 1 + copies)), (groups.max() + 1 + 2 * rows,) * 2
    )
    merged = pd.factorize(connected_components(links, directed=False)[1][groups])[0].astype(np.int32)
    # Copies that chain nearly all groups into one would leave nothing to hold out.
    return merged if merged.max() + 1 >= min(len(np.unique(groups)), 5) else groups


def _digests(values: Any) -> np.ndarray:
    """Returns a number for each row, which identical rows share."""
    if isinstance(values, pd.DataFrame | pd.Series):
        try:
            return pd.util.hash_pandas_object(values, index=False).to_numpy()
        except TypeError:  # Cells hold lists, which the encoding refuses by name.
            return np.arange(len(values))

    def digests(block: Any) -> np.ndarray:
        rows = zip(*(part.reshape(len(part), -1) for part in jax.tree.leaves(block)), strict=True)
        found = (hashlib.sha1(b"".join(part.tobytes() for part in row)).digest()[:8] for row in rows)
        return np.frombuffer(b"".join(found), np.uint64)

    return per_row(
        digests, jax.tree.map(np.asarray, values) if isinstance(values, Frames) else numbers_of("", values)
    )


def _chance_of_a_tie(values: Any) -> float:
    """Returns how often two rows would be identical if the columns were independent."""
    if not isinstance(values, pd.DataFrame | pd.Series):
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
