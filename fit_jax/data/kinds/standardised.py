"""The scaling that vectors, sequences and a table's numbers share."""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fit_jax.data.faults import listed
from fit_jax.data.kinds.base import Encoding
from fit_jax.data.tails import Tails


@dataclass(frozen=True)
class Standardised(Encoding):
    """Compresses each column's tails, and then standardises it.

    Attributes:
        tails: The fields of `Tails`. An encoding from before they existed has none, and only standardises.
    """

    tails: Mapping[str, Sequence[float]] | None = None

    def standardised(self, columns: np.ndarray) -> np.ndarray:
        """Scales the last axis. NaN becomes the training mean, which is 0."""
        offset, scale, tails = self._arrays
        return np.nan_to_num(((tails.compressed(columns) if tails else columns) - offset) / scale)

    def undo(self, encoded: np.ndarray, like: np.ndarray) -> np.ndarray:
        offset, scale, tails = self._arrays
        columns = encoded.reshape(len(encoded), -1) * scale + offset
        return (tails.decompressed(columns) if tails else columns).reshape(like.shape)

    def warn_of_extremes(self, parts: Iterable[np.ndarray], names: Sequence[Any] = ()) -> None:
        """Names the values that are clipped. `parts` are all rows in order, with the columns last."""
        if not (tails := self._arrays[2]):
            return
        counts, first, done = np.zeros(len(tails.reach), int), "", 0
        for part in parts:
            beyond = tails.beyond(part)
            if not first and beyond.any():
                place = np.unravel_index(beyond.argmax(), beyond.shape)
                first = f"{part[place]:g} in row {done + place[0]} (from 0)"
            counts, done = counts + beyond.reshape(-1, len(counts)).sum(axis=0), done + len(part)
        if first:
            columns = dict.fromkeys(names[at] if len(names) else at for at in np.flatnonzero(counts).tolist())
            warnings.warn(
                f"'{self.name}' has extreme values in the columns {listed(list(columns))}: {counts.sum():,} "
                f"in all, first {first}. They are clipped. If they mark empty cells, make them NaN.",
                stacklevel=2,
            )

    @functools.cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, Tails | None]:
        tails = self.tails and Tails(**{name: np.array(values) for name, values in self.tails.items()})
        return np.asarray(self.offset), np.asarray(self.scale), tails or None
