"""Coordinates whose scales mean something, such as principal components."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from fit_jax.data.kinds.vector import Vector


class Embedding(Vector):
    """Centres each column, and divides all by the largest deviation, so that distances keep their order."""

    @classmethod
    def fit(cls, name: str, values: Any, train: np.ndarray) -> Self:
        plain = super().fit(name, values, train)
        if not plain.tails:
            return plain
        varies = np.array(plain.tails["reach"]) > 0
        # A heavy tail is not softened, since that would give its column another unit.
        softened = np.array(plain.tails["knee"]) > 0
        offset = np.where(softened, plain.tails["centre"], plain.offset)
        deviations = np.where(softened, plain.tails["reach"], plain.scale)
        scale = np.full(len(offset), deviations[varies].max() if varies.any() else 1.0)
        tails = {**plain.tails, "knee": [0.0] * len(offset)}
        return replace(plain, offset=offset.tolist(), scale=scale.tolist(), tails=tails)
