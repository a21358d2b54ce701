"""Scores dated rows in order of time too. A random split lets a model fill gaps that it cannot forecast."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fit_jax.data.cells.dates import Date
from fit_jax.data.cells.inference import inferred
from fit_jax.data.columns import key
from fit_jax.data.splits import Split, hold_out
from fit_jax.metric import Metric, score_text
from mrlns_jax.audit.intervals import Estimate

LATEST = {"latest": 1}  # the fold of the cases that train on the earlier rows
_SHARE = 0.15
_MIN_ROWS = 10


def dates_of(tables: Sequence[pd.DataFrame], kinds: Mapping[str, str]) -> pd.Series | None:
    """Returns a column of dates in days. Of several it takes the latest, so a visit's and not a birth's."""
    found, declared = [], {key(name): kind for name, kind in kinds.items()}
    for name, cells in (each for table in tables for each in table.select_dtypes(exclude="number").items()):
        kind, _, spelling = (declared.get(key(name)) or inferred(cells.iloc[:200])).partition(":")
        if kind == "date":
            with contextlib.suppress(ValueError):  # If the column is a feature, its encoding names the fault.
                found.append(pd.Series(Date.fit(cells.dropna(), spelling).days(cells), name=name))
    return max((days for days in found if days.count() > len(days) / 2), key=pd.Series.median, default=None)


def latest_split(days: pd.Series, strata: np.ndarray, groups: np.ndarray | None) -> Split | None:
    """Tests on the latest rows, after training on earlier rows of other groups. None if there are too few."""
    start, rows = days.quantile(1 - _SHARE, "higher"), np.arange(len(days))
    earlier, test = rows[days < start], rows[days >= start]
    if groups is not None:
        if np.isin(groups[earlier], groups[test]).mean() > 0.5:  # Most groups last to the end.
            test = hold_out(test, strata, 2 * _SHARE, groups=groups)[1]
        earlier = earlier[~np.isin(groups[earlier], groups[test])]
    if min(len(test), len(earlier) // 2) < _MIN_ROWS:
        return None
    split = Split(*hold_out(earlier, strata, _SHARE, groups=groups), test)
    return split if len(split.valid) else None


def finding(
    method: str, usual: Estimate, latest: Estimate, name: str, metric: Metric, lower: bool
) -> tuple[str, bool]:
    """Returns a sentence on the latest rows, and whether their score is worse beyond the noise of both."""
    (mean, low, high), (other, other_low, other_high) = latest.interval(name), usual.interval(name)
    worse = (mean - other if lower else other - mean) > np.hypot(high - low, other_high - other_low) / 2
    text = f"On the latest {latest.rows:,} rows, after training on earlier ones, {method} has a test "
    text += f"{metric.title.lower()} of {score_text(mean)}."
    if worse:
        text += f" Expect that of future rows, and not the {score_text(other)} of rows drawn at random."
    return text, bool(worse)
