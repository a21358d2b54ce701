"""The scale on which the experts learn a number: as it is, its root or its logarithm, without wild values."""

from typing import NamedTuple, Self

import numpy as np
import scipy

from fit_jax.data.splits import assign_folds
from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.kernel import KernelRidge
from mrlns_jax.experts.table import FOLDS, Rows

_FENCE = 10.0  # A value is wild if it lies this many times the width of the middle 80% beyond them.
_PROBE_ROWS, _PROBE_LANDMARKS = 3000, 200


def _bent(values: np.ndarray, power: float) -> np.ndarray:
    return values if power == 1 else np.log(values) if power == 0 else values**power


class LabelScale(NamedTuple):
    """Labels are clipped to `low`…`high`, and so is every prediction.

    The fusion works on (label − `mean`)/`scale`. The experts learn the label to the `power`, or for 0 its
    logarithm, standardised by `inner_mean` and `inner_scale`.
    """

    power: float
    low: float
    high: float
    mean: float
    scale: float
    inner_mean: float
    inner_scale: float

    @classmethod
    def fit(cls, values: np.ndarray, weights: np.ndarray, power: float, low: float, high: float) -> Self:
        moments = []
        for own in (clipped := np.clip(values, low, high), _bent(clipped, power)):
            mean = np.average(own, weights=weights)
            moments += [mean, np.sqrt(np.average((own - mean) ** 2, weights=weights)) or 1.0]
        return cls(power, low, high, *moments)

    @classmethod
    def of(cls, stored: Arrays) -> Self:
        return cls(**{name: float(value) for name, value in stored.items()})

    def stored(self) -> Arrays:
        return {name: np.asarray(value, float) for name, value in self._asdict().items()}

    def for_fusion(self, values: np.ndarray) -> np.ndarray:
        return (np.clip(values, self.low, self.high) - self.mean) / self.scale

    def for_experts(self, values: np.ndarray) -> np.ndarray:
        return (_bent(np.clip(values, self.low, self.high), self.power) - self.inner_mean) / self.inner_scale

    def from_fusion(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * self.scale + self.mean

    def from_experts(self, outputs: np.ndarray) -> np.ndarray:
        """Returns the experts' outputs on the fusion's scale."""
        ends = _bent(np.array([self.low, self.high]), self.power)
        inner = np.clip(outputs * self.inner_scale + self.inner_mean, *ends)
        return self.for_fusion(np.exp(inner) if self.power == 0 else _bent(inner, 1 / self.power))


def _tame(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.1, 0.9])
    width = high - low or np.inf  # A label that is nearly always the same has nothing to measure by.
    return (values >= low - _FENCE * width) & (values <= high + _FENCE * width)


def _candidates(values: np.ndarray, weights: np.ndarray) -> list[LabelScale]:
    """Each power that makes the labels less skewed, with and without the values that are wild under it."""
    found, tame = [], _tame(values)
    for kept in (values, values[tame])[: 1 if tame.all() else 2]:
        powers = [1.0] + [0.5] * int(kept.min() >= 0) + [0.0] * int(kept.min() > 0)
        skews = [abs(scipy.stats.skew(_bent(kept, power))) if np.ptp(kept) else 0 for power in powers]
        powers = [
            power for power, skew in zip(powers, skews, strict=True) if power == 1 or skew < skews[0] / 2
        ]
        found += [LabelScale.fit(values, weights, power, kept.min(), kept.max()) for power in powers]
    return found


def _held_out_errors(scale: LabelScale, values: np.ndarray, rows: Rows) -> np.ndarray:
    """Returns each row's squared error under a small kernel expert that has not seen its fold."""
    expert, outputs = KernelRidge({}), np.zeros(len(values))
    models = expert.fit_at(rows._replace(targets=scale.for_experts(values)[:, None]), 0, _PROBE_LANDMARKS)
    for fold, model in enumerate(models[:-1]):
        outputs[rows.folds == fold] = expert.outputs(model, [rows.xs[0][rows.folds == fold]])[0].ravel()
    design = np.column_stack([scale.from_experts(outputs), np.ones(len(values))])
    calibrated = design @ np.linalg.lstsq(design, scale.for_fusion(values))[0]
    return (scale.from_fusion(calibrated) - values) ** 2


def chosen_scale(values: np.ndarray, train: Rows) -> LabelScale:
    """Returns the candidate with the least held-out squared error. No seed changes the choice.

    A wild value that no candidate comes near counts for none of them, or its error would drown all others.
    """
    if len(candidates := _candidates(values, train.weights)) == 1:
        return candidates[0]
    tame = _tame(values)
    # The wild rows decide whether to clip, so the sample has them all.
    sample = np.lexsort((np.random.default_rng(0).random(len(values)), tame))[:_PROBE_ROWS]
    rows, values, tame = train.take(sample), values[sample], tame[sample]
    if (count := min(FOLDS, len(np.unique(rows.groups)))) < 2:
        return candidates[0]
    folds = assign_folds(values[:, None], rows.groups, count, 0)
    xs = [np.hstack([x * has[:, None] for x, has in zip(rows.xs, rows.present.T, strict=True)])]
    rows = rows._replace(xs=xs, present=np.ones((len(values), 1), bool), folds=folds)
    errors = np.array([_held_out_errors(scale, values, rows) for scale in candidates])
    counted = tame | (errors.min(axis=0) < (values - np.median(values)) ** 2 / 2)
    return candidates[np.argmin(errors[:, counted] @ rows.weights[counted])]
