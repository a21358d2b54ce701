"""Draws pairs that share a group."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike


class _Tables(NamedTuple):
    """Rows sorted by group, then by cell. A cell is the members that may not pair with one another."""

    rows: np.ndarray
    group_start: np.ndarray  # per group
    group_size: np.ndarray
    cell_start: np.ndarray  # per sorted row
    cell_size: np.ndarray


@functools.partial(jax.jit, static_argnames="count")
def _draw(tables: _Tables, key: Array, count: int) -> Array:
    keys = jax.random.split(key, 3)
    group = jax.random.randint(keys[0], (count,), 0, len(tables.group_start))
    start, size = tables.group_start[group], tables.group_size[group]
    first = start + jax.random.randint(keys[1], (count,), 0, size)
    second = start + jax.random.randint(keys[2], (count,), 0, size - tables.cell_size[first])
    second += jnp.where(second >= tables.cell_start[first], tables.cell_size[first], 0)
    return jnp.stack([tables.rows[first], tables.rows[second]])


class PairSampler:
    """Draws a group, each equally often, and then two of its members, on the device.

    Args:
        groups: One label per row, of any type. Groups may differ in size.
        domains: One label per row. If given, the members of a pair come from different domains.
        rows: The rows to draw from; by default all.

    A group that holds no possible pair is left out with a warning.
    """

    def __init__(
        self, groups: ArrayLike, domains: ArrayLike | None = None, rows: ArrayLike | None = None
    ) -> None:
        given = {"groups": groups, "domains": domains}
        groups = np.asarray(groups)
        cells = np.arange(groups.size) if domains is None else np.asarray(domains)
        if groups.ndim != 1 or cells.shape != groups.shape:
            raise ValueError(f"groups {groups.shape} and domains {cells.shape} must hold one label per row.")
        rows = np.arange(len(groups)) if rows is None else np.asarray(rows)
        for name, values in given.items():
            if values is not None:
                drawn = np.asarray(values, object)[rows]
                if len(missing := rows[drawn != drawn]):
                    raise ValueError(f"{name} has a missing label (NaN) in row {missing[0]}.")
        group, cell = (np.unique(labels[rows], return_inverse=True)[1] for labels in (groups, cells))
        order = np.lexsort((cell, group))
        _, start, size = np.unique(group[order], return_index=True, return_counts=True)
        _, cell_start, cell_of, cell_size = np.unique(
            (group * len(rows) + cell)[order], return_index=True, return_inverse=True, return_counts=True
        )
        usable = cell_size[cell_of[start]] < size
        need = "two members" if domains is None else "members from two domains"
        if not usable.any():
            raise ValueError(f"No group has {need}, so there are no pairs.")
        if not usable.all():
            warnings.warn(
                f"{np.sum(~usable)} of {len(usable)} groups lack {need} and are left out.", stacklevel=2
            )
        tables = _Tables(rows[order], start[usable], size[usable], cell_start[cell_of], cell_size[cell_of])
        self._tables = jax.device_put(tables)

    def sample(self, key: Array, count: int) -> Array:
        """The rows of `count` pairs, 2×count."""
        return _draw(self._tables, key, count)

    def steps(self, batch_size: int) -> int:
        """Steps in an epoch, which is as many pairs as there are rows, rounded up to whole batches."""
        return -(-len(self._tables.rows) // batch_size)

    def batches(self, batch_size: int, seed: int) -> Callable[[int], Array]:
        """A `sweep_jax.Run`'s batches: from the epoch to rows of shape steps×2×batch_size."""
        steps = self.steps(batch_size)
        # The engine splits the seed's key in two; a third part is independent of both.
        key = jax.random.split(jax.random.key(seed), 3)[2]

        def epoch_rows(epoch: int) -> Array:
            pairs = self.sample(jax.random.fold_in(key, epoch), steps * batch_size)
            return pairs.reshape(2, steps, batch_size).swapaxes(0, 1)

        return epoch_rows


def mixed_pairs(pairs: np.ndarray, groups: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """2×P rows that share a group, then as many with the second shuffled; and which pairs differ in group."""
    shuffled = np.stack([pairs[0], np.random.default_rng(seed).permutation(pairs[1])])
    rows = np.hstack([pairs, shuffled])
    return rows, groups[rows[0]] != groups[rows[1]]
