"""Puts the audit's findings into words, with figures rounded as a person would."""

import math
from collections.abc import Sequence

import numpy as np

from mrlns_jax.audit.uncertainty import Interval

MOST_GROWTH = 100  # An estimate of more than this many times the rows says only that they are very many.

_MAX_NAMES = 6
_DECIDED = {
    (True, True): "necessary and sufficient",
    (True, False): "necessary, but not sufficient",
    (False, True): "sufficient, but not necessary",
    (False, False): "neither necessary nor sufficient",
}


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def with_interval(figure: Interval) -> str:
    """Returns "0.002 (−0.003 to 0.007)". The digits end where the interval's width has had two."""
    width = figure.high - figure.low
    size = width if width > 0 else abs(figure.value) / 10 or 0.01
    digits = 1 - math.floor(math.log10(size)) if np.isfinite(size) else 0
    digits = min(digits, 3) if size >= 0.001 else digits
    value, low, high = (f"{round(x, digits) + 0.0:,.{max(digits, 0)}f}".replace("-", "−") for x in figure)
    return f"{value} ({low} to {high})" if np.isfinite(width) else value


def verdict(necessary: bool | None, sufficient: bool | None, more: int, rows: int) -> str:
    if necessary is not None and sufficient is not None:
        return _DECIDED[necessary, sufficient]
    needed = f"({'over' if more > (MOST_GROWTH / 2) * rows else 'about'} {more:,} more rows would tell)"
    if necessary is not None:
        return f"{'' if necessary else 'not '}necessary; undecided whether sufficient {needed}"
    if sufficient is not None:
        return f"undecided whether necessary {needed}; {'' if sufficient else 'not '}sufficient"
    return f"undecided {needed}"


def adds(names: Sequence[str], gain: Interval, metric: str) -> str:
    """Returns "C adds 0.002 (−0.003 to 0.007) of AUC"."""
    who = listed(names) if len(names) <= _MAX_NAMES else f"the other {len(names)}"
    ending = "s" if len(names) == 1 else ""
    if metric.startswith("negative "):
        return f"{who} lower{ending} the {metric.removeprefix('negative ')} by {with_interval(gain)}"
    return f"{who} add{ending} {with_interval(gain)} of {metric}"
