"""Turns what the user wants kept into covariates and strata."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fit_jax.data.cells.base import as_text
from fit_jax.data.faults import listed

_MAX_LEVELS = 50
_EMPTY = ""


def _is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _texts(column: pd.Series) -> np.ndarray:
    places, distinct = pd.factorize(column)
    return np.array([*map(as_text, distinct), _EMPTY], object)[places]


def _sides(texts: np.ndarray, domains: np.ndarray) -> dict[str, int]:
    """Numbers the levels of a column so that those which meet in some domain share their number."""
    filled = texts != _EMPTY
    said = filled | ~np.isin(domains, domains[filled])  # An empty cell is a level only in an empty domain.
    places, levels = pd.factorize(texts[said])
    meets = sparse.coo_array((np.ones(len(places)), (places, domains[said])))
    return dict(zip(levels, connected_components(meets @ meets.T, directed=False)[1].tolist(), strict=True))


@dataclass(frozen=True)
class Kept:
    """How the columns of `keep` are read. The fields are in JSON's types.

    What varies within domains is a covariate, whose effect is fitted beside their offsets. A condition that
    is constant within each domain cannot be told from an offset. It parts the domains into strata instead,
    and only those of one stratum are compared.

    Attributes:
        columns: The names of all columns.
        terms: For each covariate, its column, its level (None for a number), and its mean and deviation.
        conditions: For each column that parts the domains, the side that each of its levels is on.
        strata: The sides that make each stratum.
    """

    columns: Sequence[str]
    terms: Sequence[Sequence[Any]]
    conditions: Mapping[str, Mapping[str, int]]
    strata: Sequence[Sequence[int]]

    @classmethod
    def fit(cls, table: pd.DataFrame, domains: np.ndarray, names: Sequence[str]) -> Self:
        """Reads a column for each thing to keep. `names` are those of the domains."""
        terms, conditions = [], dict[str, Mapping[str, int]]()
        for name, column in table.items():
            varies = column.groupby(domains, observed=True).nunique().max() > 1
            if not (varies and _is_number(column)):
                sides = _sides(_texts(column), domains)
                conditions |= {str(name): sides} if max(sides.values()) else {}
            if varies and not _is_number(column) and column.nunique() > _MAX_LEVELS:
                raise ValueError(
                    f"keep: '{name}' has {column.nunique():,} categories, and at most {_MAX_LEVELS} can be "
                    "kept. If they are numbers or dates, give them as numbers."
                )
            levels = [None] if _is_number(column) else sorted(set(_texts(column)) - {_EMPTY})
            for level in levels if varies else ():
                values = _term(column, level)
                terms.append([name, level, float(values.mean()), float(values.std(ddof=0)) or 1.0])
        blank = cls(list(table), terms, conditions, [])
        sides_of = blank._sides_of(table, domains)
        shared = sides_of.duplicated(keep=False) if conditions else np.ones(len(sides_of), bool)
        if len(sides_of) > 1 and not shared.any():
            raise ValueError(
                f"keep: no two domains share their {listed(list(conditions))}, so its effect cannot be told "
                "from theirs. Keep something coarser, such as ranges of a number, or give finer domains."
            )
        if not shared.all():
            alone = listed([names[number] for number in sides_of.index[~shared]])
            message = (
                f"No other domain shares the {listed(list(conditions))} of {alone}, so it is not corrected."
            )
            warnings.warn(message, stacklevel=2)
        strata = sides_of.drop_duplicates().to_numpy().tolist() if conditions else [[]]
        return cls(blank.columns, terms, conditions, strata)

    def covariates(self, table: pd.DataFrame, domains: np.ndarray) -> np.ndarray:
        """Returns the N×C standardised covariates. An empty cell gets its domain's mean."""
        found = np.zeros((len(table), len(self.terms)))
        for place, (name, level, mean, deviation) in enumerate(self.terms):
            values = (_term(table[name], level) - mean) / deviation
            found[:, place] = values.fillna(values.groupby(domains).transform("mean")).fillna(0)
        return found

    def strata_of(self, table: pd.DataFrame, domains: np.ndarray) -> np.ndarray:
        """Returns the stratum of each domain number, or 0 for one that has no row."""
        found, known = np.zeros(domains.max() + 1, int), list(map(list, self.strata))
        sides = self._sides_of(table, domains)
        for domain, own in zip(sides.index, sides.to_numpy().tolist(), strict=True):
            if own not in known:
                raise ValueError(
                    f"keep: a new domain's {listed(list(self.conditions))} must be one that a known domain "
                    "has, and the same in all its rows. Otherwise, fit a new model on all the domains."
                )
            found[domain] = known.index(own)
        return found

    def _sides_of(self, table: pd.DataFrame, domains: np.ndarray) -> pd.DataFrame:
        """Returns each domain's side of each condition, or −1 if it has none or several."""
        found = pd.DataFrame(index=np.unique(domains))
        for name, sides in self.conditions.items():
            texts = _texts(table[name])
            said = (texts != _EMPTY) | ~np.isin(domains, domains[texts != _EMPTY])
            own = pd.Series(texts[said]).map(sides).fillna(-1).groupby(domains[said])
            found[name] = own.min().where(own.nunique() == 1, -1).astype(int)
        return found


def _term(column: pd.Series, level: str | None) -> pd.Series:
    """Returns a column as numbers, or whether it has a level, with NaN in its empty cells."""
    if level is not None:
        texts = _texts(column)
        return pd.Series(texts == level, dtype=float).mask(texts == _EMPTY)
    if not _is_number(column) or np.isinf(values := column.to_numpy(float, na_value=np.nan)).any():
        raise ValueError(f"keep: '{column.name}' must hold finite numbers, or empty cells.")
    return pd.Series(values)
