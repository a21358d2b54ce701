"""Which sentiment corpus a file holds: its name, the range of its labels, and its metrics."""

import math
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import f1_score

from mrlns_jax import sentiment_metrics
from mrlns_jax.target import Target

MOSI_RANGE = (-3.0, 3.0)

_SIMS_RANGE = (-1.0, 1.0)
_NAMES = {"mosi": "CMU-MOSI", "mosei": "CMU-MOSEI", "sims": "CH-SIMS"}
# The upper edges of all classes of CH-SIMS but the last, as MMSA has them.
_SIMS_EDGES = {"acc5": (-0.7, -0.1, 0.1, 0.7), "acc3": (-0.1, 0.1), "acc2": (0.0,)}
_STRAY_SHARE = 0.01  # Old files of MOSEI have a few labels of up to 5.


def label_range(key: str | None, labels: np.ndarray) -> tuple[float, float]:
    """Returns a known corpus's range, or else the whole numbers around the labels.

    Labels of both signs are taken to be neutral at zero, so their range is symmetric.
    """
    if key:
        return _SIMS_RANGE if key == "sims" else MOSI_RANGE
    if labels.min() >= 0 or labels.max() <= 0:
        low = math.floor(labels.min())
        return float(low), float(max(math.ceil(labels.max()), low + 1))
    if (largest := np.abs(labels).max()) > 1 and np.mean(np.abs(labels) > 3) <= _STRAY_SHARE:
        return MOSI_RANGE
    return -float(math.ceil(largest)), float(math.ceil(largest))


@dataclass(frozen=True)
class Corpus:
    """`key` is the value of `--corpus` for a corpus that we know. `own_name` names any other."""

    key: str | None
    own_name: str
    low: float
    high: float

    @property
    def name(self) -> str:
        return _NAMES[self.key] if self.key else self.own_name

    @property
    def target(self) -> Target:
        """Every model sees the labels on −3…3, which the published margins, bounds and weights assume."""
        middle = (self.low + self.high) / 2
        return Target("regression", mean=middle, scale=(self.high - self.low) / 6, threshold=middle)

    @property
    def tables(self) -> dict[str, list[str]]:
        """The metrics of each table of the summary, by its heading."""
        main: list[str] = [*(_SIMS_EDGES if self._is_sims else ["acc7", "acc2"]), "f1", "mae", "corr"]
        other = {"Test clips, other conventions": ["acc5", "acc2_has_zero", "f1_has_zero"]}
        validation = {"Validation clips": [f"valid_{metric}" for metric in main]}
        return {"Test clips": main} | ({} if self._is_sims else other) | validation

    @property
    def note(self) -> str:
        """Says how the metrics are defined."""
        if self._is_sims:
            return (
                "The metrics are those of CH-SIMS: values are clipped to −1…1 and put into five, three or "
                "two classes, and a label of zero counts as negative."
            )
        return (
            f"The labels run from {self.low:g} to {self.high:g}, and acc7 rounds them to seven evenly spaced "
            f"values. acc2 and f1 leave out the neutral label, {self.target.mean:g}. The has_zero scores "
            "count it as positive."
        )

    def metrics(self, predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Scores predictions in the labels' own units."""
        if self._is_sims:
            return _sims_metrics(predictions, labels)
        target = self.target
        scores = sentiment_metrics(target.encode(predictions), target.encode(labels))
        return scores | {"mae": scores["mae"] * target.scale}

    @property
    def _is_sims(self) -> bool:
        return self.key == "sims" and (self.low, self.high) == _SIMS_RANGE


def _sims_metrics(predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Compares in float32, so that a stored label of 0.1 lies on the edge of 0.1 and not above it."""
    guess, truth = (np.clip(x, *_SIMS_RANGE).astype(np.float32) for x in (predictions, labels))
    scores = {
        name: float(np.mean(np.searchsorted(edges, guess) == np.searchsorted(edges, truth)))
        for name, edges in ((name, np.array(edges, np.float32)) for name, edges in _SIMS_EDGES.items())
    }
    errors = sentiment_metrics(guess, truth)
    f1 = float(f1_score(truth > 0, guess > 0, average="weighted"))
    return scores | {"f1": f1, "mae": errors["mae"], "corr": errors["corr"]}
