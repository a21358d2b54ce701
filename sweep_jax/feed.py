"""Gives a group the rows that it is due to read: from the devices, or a window at a time from the host."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from sweep_jax import devices
from sweep_jax.blocks import take
from sweep_jax.memory import tree_bytes
from sweep_jax.runs import Tree

_WINDOWS = 16  # in the data budget. About three exist at once.


class Window(NamedTuple):
    """The data for places `first` to `last - 1`, and their `rows` in it (runs × places × …)."""

    first: int
    last: int
    rows: np.ndarray
    data: Tree


class Feed:
    def __init__(self, data: Tree, layout: devices.Layout) -> None:
        size, count = tree_bytes(data), len(jax.tree.leaves(data)[0])
        # Every process must cut the same windows, so the least of their budgets holds.
        budget = -layout.hosts.largest(-(devices.data_budget() >> 10))[0] << 10
        self._streams, self._share = size > budget, layout.share
        self._data = data if self._streams else layout.share(data)
        self._window_rows = budget * count // (_WINDOWS * max(size, 1))

    def windows(self, rows: np.ndarray, start: int = 0) -> Iterator[Window]:
        """Covers the places from `start` on of `rows`, which is runs × places × ….

        A place is a step or a validation row. Windows have one shape, so that they share a compilation, and
        each is fetched while the one before it is in use.
        """
        places = rows.shape[1]
        if not self._streams:
            yield Window(0, places, rows, self._data)
            return
        span = min(places, max(1, self._window_rows // rows[:, 0].size))

        def fetch(first: int) -> Window:
            due = rows[:, np.minimum(first + np.arange(span), places - 1)]
            unique, positions = np.unique(due, return_inverse=True)
            wanted = np.pad(unique, (0, due.size - len(unique)), mode="edge")
            data = self._share(take(self._data, wanted))
            return Window(
                first, min(first + span, places), positions.reshape(due.shape).astype(np.int32), data
            )

        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(fetch, start)
            for first in range(start + span, places, span):
                ready, coming = coming.result(), pool.submit(fetch, first)
                yield ready
            yield coming.result()
