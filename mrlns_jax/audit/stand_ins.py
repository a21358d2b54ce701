"""What a model gets in place of a removed modality, if it was never trained without one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sklearn

from fit_jax.frames import Frames

_MAX_ROWS, _MAX_VALUES = 500, 10**7  # to learn from
_PENALTIES = np.logspace(-4, 6, 11)


def _summary(x: Any) -> np.ndarray:
    """Flattens each row. A sequence becomes the mean of its frames, that of its padding, and its length."""
    if not isinstance(x, Frames):
        return np.reshape(x, (len(x), -1)).astype(float)
    real = np.arange(x.values.shape[1]) < x.lengths[:, None]
    shares = (mask / np.maximum(mask.sum(axis=1, keepdims=True), 1) for mask in (real, ~real))
    return np.c_[*(np.einsum("nt,ntd->nd", each, x.values) for each in shares), x.lengths]


def _shaped(summary: np.ndarray, like: Any) -> Any:
    if not isinstance(like, Frames):
        return summary.reshape(like.shape).astype(like.dtype)
    steps = like.values.shape[1]
    lengths = summary[:, -1].round().clip(0, steps).astype(like.lengths.dtype)
    frames = np.split(summary[:, None, :-1].astype(like.values.dtype), 2, axis=2)
    return Frames(np.where((np.arange(steps) < lengths[:, None])[..., None], *frames), lengths)


class StandIns:
    """Predicts modalities from each other by ridge regression, so that a copy makes up for its original.

    It learns from the first of the `places`, whose modalities `block` returns.
    """

    def __init__(self, block: Callable[[np.ndarray], Sequence[Any]], places: np.ndarray) -> None:
        width = sum(_summary(x).size for x in block(places[:1]))
        places = places[: np.clip(_MAX_VALUES // width, 1, _MAX_ROWS)]
        parts = (map(_summary, block(each)) for each in np.array_split(places, -(-len(places) // 32)))
        summaries = [np.concatenate(each) for each in zip(*parts, strict=True)]
        self._means = [x.mean(axis=0) for x in summaries]
        # Principal axes keep the regressions small, however wide a modality is.
        found = [np.linalg.svd(x - x.mean(axis=0), full_matrices=False) for x in summaries]
        self._axes = [axes for _, _, axes in found]
        self._scales = [np.linalg.norm(sizes) / np.sqrt(len(places)) or 1.0 for _, sizes, _ in found]
        self._scores = [self._scored(m, x) for m, x in enumerate(summaries)]
        self._fitted: dict[bytes, Any] = {}

    def _scored(self, m: int, summary: np.ndarray) -> np.ndarray:
        return (summary - self._means[m]) @ self._axes[m].T / self._scales[m]

    def completed(self, inputs: Sequence[Any], kept: np.ndarray) -> list[Any]:
        """Returns the inputs, with stand-ins for those that are not `kept`. With none, these are means."""
        known, removed, found = np.flatnonzero(kept).tolist(), np.flatnonzero(~kept).tolist(), list(inputs)
        ends = np.cumsum([0, *(len(self._axes[m]) for m in removed)])
        scores = np.zeros((len(_summary(inputs[0])), ends[-1]))
        if len(known) and len(removed) and len(self._scores[0]) > 2:
            if (key := kept.tobytes()) not in self._fitted:
                x, y = (np.hstack([self._scores[m] for m in each]) for each in (known, removed))
                self._fitted[key] = sklearn.linear_model.RidgeCV(_PENALTIES, alpha_per_target=True).fit(x, y)
            x = np.hstack([self._scored(m, _summary(inputs[m])) for m in known])
            scores = self._fitted[key].predict(x).reshape(scores.shape)
        for m, own in zip(removed, np.split(scores, ends[1:], axis=1), strict=False):
            found[m] = _shaped(self._means[m] + self._scales[m] * own @ self._axes[m], inputs[m])
        return found
