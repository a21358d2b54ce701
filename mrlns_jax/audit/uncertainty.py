"""Figures from cross-validation, with intervals that include the noise of rows, folds and fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import stats

_PARTS, _MAX_PARTS, _BLOCKS = 5, 10, 40
_UNSEEN = 2.0  # One unit of n that the sample lacks may move a figure by this ÷ n of its scale.
_SMALL_GROUP = 5  # rows, up to which a group may stray as far as a single row
_POWER = 1.43  # An effect of this many half-widths is found four times in five.


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def positive(self) -> bool | None:
        """Whether the whole interval is above zero or below it, and None if it is neither."""
        return True if self.low > 0 else False if self.high < 0 else None

    @property
    def growth(self) -> float:
        """How many times as much data would probably put the interval on one side of zero."""
        return (_POWER * (self.high - self.value) / max(abs(self.value), 1e-12)) ** 2


@dataclass(frozen=True)
class Measured:
    """A figure, with how far each independent sample pulls it. Sums of such figures are paired.

    Attributes:
        value: The figure.
        pulls: U numbers that add up to zero, one for each unit or block of units.
        parts: U numbers from 0: the fold that held out each of them.
        units: How many independent rows or groups the data is worth.
    """

    value: float
    pulls: np.ndarray
    parts: np.ndarray
    units: float

    def __sub__(self, other: "Measured") -> "Measured":
        return replace(self, value=self.value - other.value, pulls=self.pulls - other.pulls)

    def __rmul__(self, factor: float) -> "Measured":
        return replace(self, value=factor * self.value, pulls=factor * self.pulls)

    def interval(self, scale: float = 1.0, *, chosen: bool = False) -> Interval:
        """Returns the 95% interval of a figure whose natural size is `scale`.

        The variance has three terms. The first is that of the units. The second is what the folds vary by
        beyond that, since each has a fit of its own. The third keeps the interval open where all units agree.
        If the figure belongs to something that the data has `chosen`, the folds' whole variance is added.
        """
        if (count := len(self.pulls)) < 2:
            return Interval(self.value, np.nan, np.nan)
        totals = np.bincount(np.unique(self.parts, return_inverse=True)[1], self.pulls)
        of_units = count * self.pulls.var(ddof=1)
        of_folds = len(totals) * totals.var(ddof=1) if len(totals) > 1 else 0
        of_fits = of_folds if chosen else max(of_folds - of_units, 0)
        unseen = (_UNSEEN * scale / self.units) ** 2
        half = stats.t.ppf(0.975, count - 1) * np.sqrt(of_units + of_fits + unseen)
        return Interval(float(self.value), float(self.value - half), float(self.value + half))


def _worth(units: np.ndarray, sizes: np.ndarray) -> float:
    """Returns the number of units, or fewer if a few have most of the loss, as those of a rare class do.

    That is three times Kish's effective number, which for squares of Gaussians is a third of the units. A
    large group averages over its rows and strays less, so it counts by the square root of its size.
    """
    means = np.bincount(units, sizes) / np.bincount(units)
    each = max(np.median(np.bincount(units)) / _SMALL_GROUP, 1) ** 0.5
    return each * min(len(means), 3 * means.sum() ** 2 / (means @ means))


class Units:
    """Says which of R held-out predictions are independent of each other.

    Attributes:
        numbers: R numbers from 0: each prediction's group, or else its row.
        parts: R numbers from 0 that divide the units. They are the folds, unless those are one or very many.
    """

    def __init__(self, units: np.ndarray, folds: np.ndarray) -> None:
        _, first, self.numbers = np.unique(units, return_index=True, return_inverse=True)
        self._order = np.random.default_rng(0).permutation(len(first))
        parts = folds[first] % _MAX_PARTS if np.ptp(folds[first]) else self._order % _PARTS
        self._parts = np.unique(parts, return_inverse=True)[1]
        self.parts = self._parts[self.numbers]

    def share(self, gains: np.ndarray, losses: np.ndarray, where: np.ndarray) -> Measured:
        """Returns Σ gains ÷ Σ losses of the predictions that `where` marks, by the delta method."""
        units, members = np.unique(self.numbers[where], return_inverse=True)
        ratio = gains.sum() / losses.sum()
        pulls = np.bincount(members, gains - ratio * losses) / losses.sum()
        return Measured(ratio, pulls, self._parts[units], _worth(members, losses))

    def jackknife(self, score: Callable[[np.ndarray], float], sizes: np.ndarray) -> Measured:
        """Returns any `score` of a mask of the predictions, by leaving out one block of units at a time.

        `sizes` says how much each prediction counts. A block without which there is no score pulls nothing.
        """
        order = np.lexsort((self._order, self._parts))
        each = _BLOCKS // (self._parts.max() + 1)
        blocks = self._parts * each + np.argsort(order) % each
        kinds, own = np.unique(blocks), blocks[self.numbers]
        value = score(own >= 0)
        without = np.nan_to_num(
            [score(own != block) if len(kinds) > 1 else value for block in kinds], nan=value
        )
        pulls = (without.mean() - without) * (1 - 1 / len(kinds))
        return Measured(value, pulls, kinds // each, _worth(self.numbers, sizes))
