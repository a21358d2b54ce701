"""Works through arrays a block of rows at a time, so that they need not fit in memory."""

import hashlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from sweep_jax.memory import tree_bytes
from sweep_jax.runs import Tree

_BLOCK_BYTES = 2**24
_LARGE_BYTES = 2**28
_BLOCKS_PER_FETCH = 8


def take(tree: Tree, rows: np.ndarray | slice) -> Tree:
    return jax.tree.map(lambda array: array[rows], tree)


def blocks(tree: Tree, rows: np.ndarray | None = None) -> Iterator[Tree]:
    """Yields the given rows of the arrays (by default all), in order and in blocks of about 16 MB."""
    count = len(jax.tree.leaves(tree)[0])
    size = max(1, _BLOCK_BYTES * count // max(tree_bytes(tree), 1))
    for first in range(0, count if rows is None else len(rows), size):
        yield take(tree, slice(first, first + size) if rows is None else rows[first : first + size])


def fingerprint(*arrays: Any) -> str:
    """Returns a SHA-256 digest of the arrays' types, shapes and values."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        for block in blocks(array):
            digest.update(np.asarray(block).tobytes())
    return digest.hexdigest()


def per_row(function: Callable[[Tree], np.ndarray], tree: Tree) -> np.ndarray:
    """Computes `function(tree)` block by block. The function must treat each row independently."""
    return np.concatenate([function(block) for block in blocks(tree)])


def by_blocks(function: Callable[[np.ndarray], Tree], rows: np.ndarray, size: int) -> Tree:
    """Calls `function` on blocks of `size` rows, and concatenates the results.

    The last block is padded to the full size, so that all blocks share one compiled program.
    """
    full, parts = np.resize(rows, (-(-len(rows) // size), size)), []
    for first in range(0, len(full), _BLOCKS_PER_FETCH):
        parts += jax.device_get([function(block) for block in full[first : first + _BLOCKS_PER_FETCH]])
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(rows)], *parts)


class Lazy:
    """An array that computes the rows of `function(source)` on demand. See `mapped`."""

    def __init__(self, function: Callable[[Tree], np.ndarray], source: Tree) -> None:
        self._function, self._source = function, source
        first = self[:1]
        self.dtype, self.shape = first.dtype, (len(jax.tree.leaves(source)[0]), *first.shape[1:])
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return self._function(take(self._source, rows))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        whole, done = np.empty(self.shape, dtype or self.dtype), 0
        for block in blocks(self):
            whole[done : (done := done + len(block))] = block
        return whole


def mapped(function: Callable[[Tree], np.ndarray], source: Tree) -> Any:
    """Returns `function(source)`, as a `Lazy` array if it is larger than 256 MB.

    The function must treat each row independently.
    """
    lazy = Lazy(function, source)
    return lazy if tree_bytes(lazy) > _LARGE_BYTES else np.asarray(lazy)
