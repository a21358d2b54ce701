"""Counts, such as those of a cell's transcripts, whose total says more about the measurement than the row."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fit_jax.data.forms import numbers_of
from fit_jax.data.kinds.vector import Vector
from sweep_jax.blocks import blocks, mapped


def log_normalised(counts: np.ndarray, target: float, totals: np.ndarray | None = None) -> np.ndarray:
    """Returns log(1 + target·count/total) for N×G counts. By default, the totals are the rows' sums."""
    counts = np.asarray(counts, np.float32)
    totals = np.nansum(counts, axis=1, dtype=float) if totals is None else totals
    return np.log1p(counts * (target / np.where(totals > 0, totals, 1)).astype(np.float32)[:, None])


@dataclass(frozen=True)
class Counts(Vector):
    """Standardises the `log_normalised` values. `undo` returns those, and not counts.

    Attributes:
        target: The total that each row is scaled to, which is the median of the training rows' totals. A much
            larger one would widen the step from 0 to 1, so that a row's total showed in all its values.
    """

    target: float = 1.0

    @classmethod
    def fit(cls, name: str, values: Any, train: np.ndarray) -> Self:
        parts = blocks(numbers_of(name, values), train)
        totals = np.concatenate([np.nansum(_checked(name, part), axis=1, dtype=float) for part in parts])
        target = float(np.median(totals[totals > 0])) if totals.any() else 1.0
        return replace(super().fit(name, _logged(name, values, target), train), target=target)

    def apply(self, values: Any) -> Any:
        return super().apply(_logged(self.name, values, self.target))


def _checked(name: str, block: np.ndarray) -> np.ndarray:
    if block.ndim != 2 or (block < 0).any():
        raise ValueError(f"'{name}' is read as counts, so it needs rows of numbers that are not negative.")
    return block


def _logged(name: str, values: Any, target: float) -> Any:
    return mapped(lambda block: log_normalised(_checked(name, block), target), numbers_of(name, values))
