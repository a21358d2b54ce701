"""Intervals that cover the sampling of test rows or groups as well as of seeds, and the ties among them."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from experiments.harness.study import Table
from experiments.harness.summary import frame

_MOST_BLOCKS = 40
_FEWEST_UNITS = 3
_UNBOUNDED = ("log_loss", "mae", "corr")
_CAPTION = (
    "Each 95% interval covers the sampling of the test {unit}, by a jackknife, and of the seeds. It does not "
    "cover that of the training rows, and is not corrected for the number of comparisons."
)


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
        if len(blocks) < _FEWEST_UNITS:
            return seeds.mean(), np.nan, np.nan
        of_rows, of_seeds = max((len(blocks) - 1) * blocks.var(ddof=0), least_error**2), 0.0
        freedom = len(blocks) - 1.0
        if len(seeds) > 1 and (of_seeds := seeds.var() / len(seeds)) > 0:  # By Welch and Satterthwaite.
            freedom = (of_rows + of_seeds) ** 2 / (of_rows**2 / freedom + of_seeds**2 / (len(seeds) - 1))
        half = stats.t.ppf(0.975, freedom) * np.sqrt(of_rows + of_seeds)
        return seeds.mean(), seeds.mean() - half, seeds.mean() + half

    def cell(self, metric: str) -> str:
        """A share that is 1 on n rows could well be 1 − 3/n, so its interval is never narrower than that."""
        share = not metric.startswith(_UNBOUNDED)
        mean, low, high = self.interval(metric, 1.5 / self.rows if share else 0.0)
        low, high = np.clip(
            [low, high], -1 if metric == "corr" else 0, 1 if share or metric == "corr" else None
        )
        return (
            "undefined"
            if np.isnan(mean)
            else f"{mean:.3f}" + ("" if np.isnan(low) else f" [{low:.3f}, {high:.3f}]")
        )

    def difference_cell(self, metric: str) -> str:
        mean, low, high = self.interval(metric)
        if np.isnan(low):
            return "undefined" if np.isnan(mean) else f"{mean:+.3f}"
        return f"{mean:+.3f} [{low:+.3f}, {high:+.3f}]" + (" tie" if self.sign(metric) == 0 else "")

    def sign(self, metric: str) -> int:
        """Returns 0 unless the interval lies to one side of zero."""
        _, low, high = self.interval(metric)
        return int(low > 1e-9) - int(high < -1e-9)


def jackknife(
    by_seed: pd.DataFrame, scores: Sequence[Callable[[np.ndarray], Mapping[str, float]]], units: np.ndarray
) -> Estimate:
    """`scores` has a function for each seed, from a mask of the test rows. `units` has each row's group."""
    distinct, members = np.unique(units, return_inverse=True)
    blocks = (np.random.default_rng(0).permutation(len(distinct)) % _MOST_BLOCKS)[members]
    masks = [blocks != block for block in np.unique(blocks) if len(distinct) > 1]
    means = [pd.DataFrame([score(mask) for score in scores]).mean() for mask in masks]
    return Estimate(by_seed, pd.DataFrame(means, columns=by_seed.columns), len(units))


def tables(estimates: Mapping[str, Estimate], leader: str, metrics: Sequence[str], unit: str) -> list[Table]:
    """Returns each method's scores with their intervals, and the leader's differences from the others."""
    own = [{"method": name} | {m: each.cell(m) for m in metrics} for name, each in estimates.items()]
    differences = [
        {"difference": f"{leader} − {name}"}
        | {m: estimates[leader].minus(each).difference_cell(m) for m in metrics}
        for name, each in estimates.items()
        if name != leader
    ]
    found = [
        Table("Test rows, with intervals", frame(own), _CAPTION.format(unit=unit)),
        Table(
            "Test rows: paired differences", frame(differences), "A tie is an interval that includes zero."
        ),
    ]
    return [table for table in found if not table.cells.empty]


def comparison(
    estimates: Mapping[str, Estimate], leader: str, metric: str, lower_is_better: bool, unit: str
) -> str:
    """Returns sentences on which methods the leader beats on the test rows, and which it does not."""
    own = estimates[leader]
    opening = f"{leader} has a test {metric} of {own.cell(metric)}."
    if len(own.by_block) < _FEWEST_UNITS:
        return f"{opening} There are too few test {unit} to tell one method from another."
    outcomes: dict[int, list[str]] = {1: [], 0: [], -1: []}
    for name in (name for name in estimates if name != leader):
        outcomes[own.minus(estimates[name]).sign(metric) * (-1 if lower_is_better else 1)].append(name)
    verbs = {1: "beats", 0: "ties with", -1: "loses to"}
    found = "; ".join(f"it {verbs[sign]} {', '.join(names)}" for sign, names in outcomes.items() if names)
    return f"{opening} By 95% intervals over the test {unit} and the seeds, {found}." if found else opening
