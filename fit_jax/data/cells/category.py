"""Columns of categories."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.cells.base import Column, affordable, distinct_texts
from fit_jax.data.faults import listed

_LEVELS = 64, 1024


@dataclass(frozen=True)
class Category(Column):
    """One column for each of the commonest levels. Levels are compared as text, without outer spaces.

    Attributes:
        levels: Those that training had at least twice, commonest first.
        rare: Whether it had others. Those share one more column with the levels that it never had.
    """

    levels: Sequence[str]
    rare: bool

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        places, texts = distinct_texts(cells)
        counts = (
            pd.Series(np.bincount(places), texts).sort_index().sort_values(ascending=False, kind="stable")
        )
        levels = counts.index[counts > 1][: affordable(len(cells), *_LEVELS)].tolist()
        return cls(levels, len(levels) < len(counts))

    def encode(self, cells: pd.Series) -> sparse.csr_array:
        places, texts = distinct_texts(cells)
        known, rows, other = (
            pd.Index(self.levels, object).get_indexer(texts),
            np.flatnonzero(places >= 0),
            len(self.levels),
        )
        if not self.rare and (unseen := texts[known < 0].tolist()):
            message = f"Column {cells.name!r} has levels that training had not: {listed(unseen)}."
            warnings.warn(f"{message} They count as none of its levels.", stacklevel=2)
        columns = np.where(known < 0, other, known)[places[rows]]
        hot = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(cells), other + 1))
        return hot[:, : other + self.rare]
