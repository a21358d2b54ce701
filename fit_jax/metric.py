"""How a metric is presented to a reader."""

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
    """Formats a score with three significant digits, or as a whole number if it has more."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def score_text(value: float) -> str:
    """Formats a score with three decimals, or with three significant digits if it is large or tiny."""
    if value == 0 or 0.01 <= abs(value) < 10:
        return f"{value:.3f}"
    return f"{value:.1f}" if 10 <= abs(value) < 100 else number(value)
