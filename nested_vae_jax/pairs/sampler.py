"""Draws pairs that share a group."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from sweep_jax.buckets import bucket, padded
from sweep_jax.inference import Compiled
from sweep_jax.runs import Drawn

_MIN_ROWS = 4096
_CONFOUNDED = "Each group lies in one domain, so nothing can tell a group's effect from its domain's."


class _Tables(NamedTuple):
    """The lookup tables of `_draw`. Rows are sorted by group, and then by cell.

    A cell is a set of rows that may not pair with each other: a group's rows in one domain, or a single row.
    """

    rows: np.ndarray
    group_start: np.ndarray  # per group
    group_size: np.ndarray
    cell_start: np.ndarray  # per sorted row
    cell_size: np.ndarray
    groups: np.ndarray  # Their number. The arrays are padded, so that similar sizes share a program.


def _draw(tables: _Tables, key: Array, count: int) -> Array:
    """Draws 2×count rows. A larger count only appends pairs."""
    keys = jax.random.split(key, 3)
    group = jax.random.randint(keys[0], (count,), 0, tables.groups)
    start, size = tables.group_start[group], tables.group_size[group]
    first = start + jax.random.randint(keys[1], (count,), 0, size)
    second = start + jax.random.randint(keys[2], (count,), 0, size - tables.cell_size[first])
    second += jnp.where(second >= tables.cell_start[first], tables.cell_size[first], 0)
    return jnp.stack([tables.rows[first], tables.rows[second]])


@dataclass(frozen=True)
class _DrawEpoch:
    batch_size: int

    def __call__(self, arrays: tuple[_Tables, Array], epoch: Array, steps: int) -> Array:
        tables, seed = arrays
        # The engine splits the seed's key in two; a third part is independent of both.
        key = jax.random.fold_in(jax.random.split(jax.random.key(seed), 3)[2], epoch)
        return _draw(tables, key, steps * self.batch_size).reshape(2, steps, self.batch_size).swapaxes(0, 1)


class PairSampler:
    """Draws random pairs of rows that share a group, for a training loop of your own.

    It draws a group, each equally often, and then two of that group's members. A group that cannot form a
    pair is left out with a warning.

    Args:
        groups: The group of each row, as labels of any type. Groups may differ in size.
        domains: The domain of each row. If it is given, the members of a pair come from different domains.
        rows: The numbers of the rows to draw from. The default is all rows.

    Examples:
        >>> import jax
        >>> from nested_vae_jax import PairSampler
        >>> sampler = PairSampler(groups=["cat", "cat", "dog", "dog"], domains=[0, 1, 0, 1])
        >>> first, second = sampler.sample(jax.random.key(0), count=100)
        >>> bool((first // 2 == second // 2).all()), bool((first != second).all())
        (True, True)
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
            cause = ""
            if domains is not None:
                one = "There is only one domain, so there is nothing to forget. Leave the domains out."
                cause = " " + (one if not cell.any() else _CONFOUNDED)
            raise ValueError(f"No group has {need}, so there are no pairs.{cause}")
        if not usable.all():
            problem = f"{np.sum(~usable)} of {len(usable)} groups lack {need} and are left out."
            warnings.warn(problem, stacklevel=2)
        arrays = rows[order], start[usable], size[usable], cell_start[cell_of], cell_size[cell_of]
        self._count, self._extremes = len(rows), (rows.min(), rows.max())
        tables: list[Any] = [padded(each.astype(np.int32), bucket(len(rows), _MIN_ROWS)) for each in arrays]
        self._tables = _Tables._make([*tables, np.int32(usable.sum())])

    def sample(self, key: Array, count: int) -> Array:
        """Draws pairs on the device.

        Args:
            key: A JAX random key.
            count: The number of pairs.

        Returns:
            The row numbers of the pairs, of shape 2×`count`.
        """
        return Compiled((_draw, count), functools.partial(_draw, count=count))(self._tables, key)

    def steps(self, batch_size: int) -> int:
        """Counts the steps in an epoch, which has as many pairs as there are rows.

        Args:
            batch_size: The number of pairs in a batch.

        Returns:
            The number of batches, rounded up.
        """
        return -(-self._count // batch_size)

    def batches(self, batch_size: int, seed: int, *, steps: int | None = None) -> Callable[[int], Array]:
        """Creates the `batches` of a `sweep_jax.Run` that trains on these pairs.

        Args:
            batch_size: The number of pairs in a batch.
            seed: The seed of the draws.
            steps: The number of steps in an epoch. The default is `steps(batch_size)`.

        Returns:
            A function from the epoch to row numbers, of shape steps×2×`batch_size`.
        """
        tables, steps = (self._tables, np.uint32(seed)), steps or self.steps(batch_size)
        return Drawn(_DrawEpoch(batch_size), tables, steps, (2, batch_size), self._extremes)


def crosses_domains(groups: np.ndarray, domains: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Marks every row whose group has two or more domains among `rows`."""
    cells = np.unique(groups[rows].astype(int) * (domains.max() + 1) + domains[rows])
    return np.bincount(cells // (domains.max() + 1), minlength=groups.max() + 1)[groups] > 1


def training_sampler(
    groups: np.ndarray, domains: np.ndarray | None, rows: np.ndarray, must_cross: bool = True
) -> PairSampler:
    """Returns a sampler that also pairs a group that only one domain has, within that domain.

    With `must_cross`, it refuses data in which no group has two domains.
    """
    if domains is not None:
        crosses = crosses_domains(groups, domains, rows)
        if crosses[rows].any() or not must_cross:
            domains = np.where(crosses, domains, np.arange(len(domains)))
    return PairSampler(groups, domains, rows)


def drawn_pairs(sampler: PairSampler, seed: int, count: int) -> np.ndarray:
    """Returns the sampler's 2×count rows on the host. Similar counts share one program."""
    return np.asarray(sampler.sample(jax.random.key(seed), bucket(count, _MIN_ROWS)))[:, :count]


def with_singletons(groups: np.ndarray) -> np.ndarray:
    """Gives each unlabelled row, whose group is −1, a group of its own."""
    return np.where(groups < 0, groups.max() + np.cumsum(groups < 0), groups)


def mixed_pairs(pairs: np.ndarray, groups: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns 2×P pairs followed by a copy with shuffled partners, and which pairs differ in group."""
    shuffled = np.stack([pairs[0], np.random.default_rng(seed).permutation(pairs[1])])
    rows = np.hstack([pairs, shuffled])
    return rows, groups[rows[0]] != groups[rows[1]]
