"""Counts, such as those of a cell's transcripts, whose total says more about the measurement than the row."""

from typing import Any, Self

import numpy as np

from fit_jax.data.forms import numbers_of
from fit_jax.data.kinds.vector import Vector
from sweep_jax.blocks import mapped

_TOTAL = 10_000


def log_normalised(counts: np.ndarray, totals: np.ndarray | None = None) -> np.ndarray:
    """Returns log(1 + 10,000·count/total) for N×G counts. By default, the totals are the rows' sums."""
    counts = np.asarray(counts, np.float32)
    totals = np.nansum(counts, axis=1, dtype=float) if totals is None else totals
    return np.log1p(counts * (_TOTAL / np.where(totals > 0, totals, 1)).astype(np.float32)[:, None])


class Counts(Vector):
    """Standardises the `log_normalised` values. `undo` returns those, and not counts."""

    @classmethod
    def fit(cls, name: str, values: Any, train: np.ndarray) -> Self:
        return super().fit(name, _logged(name, values), train)

    def apply(self, values: Any) -> Any:
        return super().apply(_logged(self.name, values))


def _logged(name: str, values: Any) -> Any:
    def checked(block: np.ndarray) -> np.ndarray:
        if block.ndim != 2 or (block < 0).any():
            raise ValueError(
                f"'{name}' is read as counts, so it needs rows of numbers that are not negative."
            )
        return log_normalised(block)

    return mapped(checked, numbers_of(name, values))
