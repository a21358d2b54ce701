"""Columns of categories."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.cells.base import Column, affordable, by_cell, distinct_texts, refuse_cells
from fit_jax.data.faults import listed

_LEVELS = 64, 1024


def loosely(text: str) -> str:
    """Returns a key that ignores letter case, spaces, a full stop, and the zeros that parsing loses."""
    if re.fullmatch(r"\d+(\.\d*)?", text):
        return (text.rstrip("0").rstrip(".") if "." in text else text).lstrip("0")
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


@dataclass(frozen=True)
class Category(Column):
    """One column for each of the commonest levels. A cell that is no level exactly may be one `loosely`.

    Attributes:
        levels: Those that training had at least twice, commonest first.
        rare: Whether it had others. Those share one more column with the levels that it never had.
    """

    levels: Sequence[str]
    rare: bool

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        places, texts = distinct_texts(cells)
        counts = pd.Series(np.bincount(places), texts).sort_index()
        counts = counts.sort_values(ascending=False, kind="stable")
        levels = counts.index[counts > 1][: affordable(len(cells), *_LEVELS)].tolist()
        return cls(levels, len(levels) < len(counts))

    def encode(self, cells: pd.Series) -> sparse.csr_array:
        places, texts = distinct_texts(cells)
        rows, other = np.flatnonzero(places >= 0), len(self.levels)
        known = pd.Index(self.levels, object).get_indexer(texts)
        keys = pd.Index(map(loosely, self.levels), object)
        wanted = texts.where(known < 0).map(loosely, na_action="ignore")
        unclear = by_cell(places, wanted.isin(keys[keys.duplicated()]) & (not self.rare)) == 1
        refuse_cells(cells, unclear, "which may be one of several levels. Spell it as in training.")
        single = np.flatnonzero(~keys.duplicated(keep=False))
        known = np.where(known < 0, np.append(single, -1)[keys[single].get_indexer(wanted)], known)
        if not self.rare and (unseen := texts[known < 0].tolist()):
            message = f"Column {cells.name!r} has levels that training had not: {listed(unseen)}."
            warnings.warn(f"{message} They count as none of its levels.", stacklevel=2)
        columns = np.where(known < 0, other, known)[places[rows]]
        hot = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(cells), other + 1))
        return hot[:, : other + self.rare]
