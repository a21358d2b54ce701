"""Rows of numbers, in any one shape."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fit_jax.data.forms import numbers_of
from fit_jax.data.kinds.base import has_gaps, known_rows, moments
from fit_jax.data.kinds.standardised import Standardised
from fit_jax.data.tails import Tails
from fit_jax.frames import Frames
from sweep_jax.blocks import blocks, mapped


class Vector(Standardised):
    """Standardises each column. NaN becomes the training mean, and a row of NaN is missing."""

    @classmethod
    def fit(cls, name: str, values: Any, train: np.ndarray) -> Self:
        values = _checked(name, values)
        shape = values.shape[1:] or (1,)

        def known() -> Iterator[np.ndarray]:
            return map(known_rows, blocks(values, train))

        tails, unseen = Tails.fit(known(), len(train), math.prod(shape)), not any(map(len, known()))
        return cls(name, shape, *moments(map(tails.compressed, known())), unseen, tails.described())

    def apply(self, values: Any) -> Any:
        names, values = getattr(values, "columns", ()), _checked(self.name, values)
        self.check_shape(values.shape[1:] or (1,), self.shape)
        self.warn_of_extremes((block.reshape(len(block), -1) for block in blocks(values)), list(names))
        if has_gaps(values):
            message = f"'{self.name}' has empty cells. The training mean stands in for them."
            warnings.warn(message, stacklevel=2)
        return mapped(self._encoded, values)

    def present(self, values: Any) -> np.ndarray:
        return super().present(_checked(self.name, values))

    def _encoded(self, block: np.ndarray) -> np.ndarray:
        flat = self.standardised(block.reshape(len(block), -1))
        return flat.astype(np.float32).reshape(len(block), *self.shape)


def _checked(name: str, values: Any) -> Any:
    if isinstance(values, Frames):
        raise ValueError(f"'{name}' holds sequences, but the model takes it as vectors. Give an array.")
    return numbers_of(name, values)
