"""How a metric is presented to a reader."""

import math
from typing import Literal, NamedTuple


class Metric(NamedTuple):
    """A metric's plain title, which direction is better, and the score of a model that knows nothing.

    The direction and the chance level are None where a metric has none.
    """

    title: str
    better: Literal["higher", "lower"] | None = "higher"
    chance: float | None = None

    @property
    def guide(self) -> str:
        """How to read a score, as in "higher is better, chance is 0.5"."""
        parts = [f"{self.better} is better"] if self.better else []
        if self.chance is not None:
            parts.append(f"chance is {number(self.chance)}")
        return ", ".join(parts)


def number(value: float) -> str:
    """Formats a score with three significant digits, or with four and no decimals if it is large."""
    return rounded(value) if abs(value) >= 100 else f"{value:.3g}"


def score_text(value: float) -> str:
    """Formats a score with three decimals, or with about three significant digits if it is large or tiny."""
    return number(value) if 0 < abs(value) < 0.01 else rounded(value)


def rounded(value: float, size: float | None = None, sign: str = "") -> str:
    """Formats a value with the digits that suit a figure of that `size`, which by default is its own."""
    size = abs(value if size is None else size)
    if not (math.isfinite(value) and math.isfinite(size)):
        return "undefined"
    power = math.floor(math.log10(size)) if size > 1e-9 else 0
    digits = 1 - power if power < -3 else 3 if power < 1 else 1 if power == 1 else min(0, 3 - power)
    return f"{round(value, digits) + 0.0:{sign},.{max(digits, 0)}f}"


def interval_text(value: float, low: float, high: float, sign: str = "") -> str:
    """Formats "0.500 [0.400, 0.600]", or only the value if the limits are NaN."""
    if math.isnan(low):
        return rounded(value, sign=sign)
    size = max(abs(low), abs(high))
    return f"{rounded(value, size, sign)} [{rounded(low, size, sign)}, {rounded(high, size, sign)}]"
