"""Intervals that cover the sampling of test rows or groups as well as of seeds."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from fit_jax.metric import interval_text

MIN_UNITS = 3  # test rows or groups, for there to be an interval

_MAX_BLOCKS = 40
_UNBOUNDED = ("log_loss", "mae", "corr")


class Estimate(NamedTuple):
    """One method's scores, with a column for each metric.

    Attributes:
        by_seed: A row for each seed: the mean over the folds.
        by_block: A row for each block of test rows: the mean over the seeds, without that block.
        rows: The number of test rows.
    """

    by_seed: pd.DataFrame
    by_block: pd.DataFrame
    rows: int

    def minus(self, other: "Estimate") -> "Estimate":
        paired = (self.by_seed - other.by_seed).dropna(how="all")
        return Estimate(paired, self.by_block - other.by_block, self.rows)

    def interval(self, metric: str, least_error: float = 0.0) -> tuple[float, float, float]:
        """Returns the mean with its limits, which are NaN where there are too few units."""
        seeds, blocks = self.by_seed[metric].dropna(), self.by_block[metric].dropna()
        if len(blocks) < MIN_UNITS:
            return seeds.mean(), np.nan, np.nan
        of_rows, of_seeds = max((len(blocks) - 1) * blocks.var(ddof=0), least_error**2), 0.0
        freedom = len(blocks) - 1.0
        if len(seeds) > 1 and (of_seeds := seeds.var() / len(seeds)) > 0:  # By Welch and Satterthwaite.
            freedom = (of_rows + of_seeds) ** 2 / (of_rows**2 / freedom + of_seeds**2 / (len(seeds) - 1))
        half = stats.t.ppf(0.975, freedom) * np.sqrt(of_rows + of_seeds)
        return seeds.mean(), seeds.mean() - half, seeds.mean() + half

    def bounded(self, metric: str) -> tuple[float, float, float]:
        """Returns the interval of a score, within the range that the metric can take.

        A share that is 1 on n rows could well be 1 − 3/n, so its interval is never narrower than that.
        """
        share = not metric.startswith(_UNBOUNDED)
        mean, low, high = self.interval(metric, 1.5 / self.rows if share else 0.0)
        low, high = np.clip(
            [low, high], -1 if metric == "corr" else 0, 1 if share or metric == "corr" else None
        )
        return mean, low, high

    def cell(self, metric: str) -> str:
        return interval_text(*self.bounded(metric))

    def difference_cell(self, metric: str) -> str:
        mean, low, high = self.interval(metric)
        return interval_text(mean, low, high, "+") + " tie" * bool(low <= high and not self.sign(metric))

    def sign(self, metric: str) -> int:
        """Returns 0 unless the interval lies to one side of zero."""
        _, low, high = self.interval(metric)
        return int(low > 1e-9) - int(high < -1e-9)


def jackknife(
    by_seed: pd.DataFrame, scores: Sequence[Callable[[np.ndarray], Mapping[str, float]]], units: np.ndarray
) -> Estimate:
    """`scores` has a function for each seed, from a mask of the test rows. `units` has each row's group."""
    distinct, members = np.unique(units, return_inverse=True)
    blocks = (np.random.default_rng(0).permutation(len(distinct)) % _MAX_BLOCKS)[members]
    masks = [blocks != block for block in np.unique(blocks) if len(distinct) > 1]
    means = [pd.DataFrame([score(mask) for score in scores]).mean() for mask in masks]
    return Estimate(by_seed, pd.DataFrame(means, columns=by_seed.columns), len(units))


def mean_of_rows(metric: str, by_seed: Sequence[np.ndarray], units: np.ndarray) -> Estimate:
    """Returns the estimate of a metric that is a mean over rows. `by_seed` holds each seed's row scores."""

    def scorer(scores: np.ndarray) -> Callable[[np.ndarray], dict[str, float]]:
        return lambda kept: {metric: scores[kept].mean()}

    means = pd.DataFrame({metric: [scores.mean() for scores in by_seed]})
    return jackknife(means, [scorer(scores) for scores in by_seed], units)
