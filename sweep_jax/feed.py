"""Supplies a group's data, which stays on the devices or streams from the host a window at a time."""

import functools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from sweep_jax import devices
from sweep_jax.blocks import take
from sweep_jax.buckets import bucket, padded
from sweep_jax.memory import tree_bytes
from sweep_jax.runs import Tree

_WINDOWS = 16  # The number of windows that fit in the data budget. About three exist at once.
_SMALL_BYTES, _SMALL_ROWS = 2**22, 4096  # All data within both shares one bucket.
_PADDED_BYTES = 2**26  # Larger data takes so long to train that its own compilation hardly counts.


class Window(NamedTuple):
    """The part of the data that the steps or validation rows from `first` to `last - 1` need.

    `rows` indexes into `data`, and has the shape runs × steps × ….
    """

    first: int
    last: int
    rows: np.ndarray
    data: Tree


class Feed:
    """Holds the data on the devices if it fits there, and otherwise `streams` it in windows."""

    def __init__(self, data: Tree, layout: devices.Layout) -> None:
        size, count = max(tree_bytes(data), 1), len(jax.tree.leaves(data)[0])
        budget = layout.hosts.least_bytes(devices.data_budget())  # Every process must cut the same windows.
        self.streams, self._data, self._layout = size > budget, data, layout
        self._window_rows, self._length = budget * count // (_WINDOWS * size), count
        if size <= _PADDED_BYTES and not any(isinstance(x, jax.Array) for x in jax.tree.leaves(data)):
            self._length = bucket(count, min(_SMALL_ROWS, bucket(_SMALL_BYTES * count // size + 1) // 2))

    @functools.cached_property
    def whole(self) -> Tree:
        """The data on the devices, padded to its bucket of rows."""
        lengthened = jax.tree.map(
            lambda x: x if len(x) == self._length else padded(x, self._length), self._data
        )
        return self._layout.share(lengthened)

    def length(self, places: int, *batch: int) -> int:
        """Returns how many rows the devices hold, when each run reads `places` batches of that shape."""
        return (
            self._span(places, *batch) * self._layout.size * math.prod(batch)
            if self.streams
            else self._length
        )

    def _span(self, places: int, *batch: int) -> int:
        return min(places, max(1, self._window_rows // (self._layout.size * math.prod(batch))))

    def windows(self, rows: np.ndarray, start: int = 0) -> Iterator[Window]:
        """Yields windows that cover `rows` (runs × places × …) from place `start` on.

        A place is a step or a validation row. Windows have one shape, so that they share a compilation, and
        each is fetched while the one before it is in use.
        """
        places, span, length = rows.shape[1], self._span(*rows.shape[1:]), self.length(*rows.shape[1:])

        def fetch(first: int) -> Window:
            needed = rows.take(range(first, first + span), axis=1, mode="clip")
            unique, positions = np.unique(needed, return_inverse=True)
            data = take(self._data, np.pad(unique, (0, length - len(unique)), mode="edge"))
            local_rows = positions.reshape(needed.shape).astype(np.int32)
            return Window(first, min(first + span, places), local_rows, self._layout.share(data))

        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(fetch, start)
            for first in range(start + span, places, span):
                ready, coming = coming.result(), pool.submit(fetch, first)
                yield ready
            yield coming.result()
