"""Sequences of frames, padded at the end."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from fit_jax.data.forms import numbers_of
from fit_jax.data.kinds.base import moments
from fit_jax.data.kinds.standardised import Standardised
from fit_jax.data.tails import Tails
from fit_jax.frames import Frames
from sweep_jax.blocks import Lazy, blocks, mapped, per_row


def _real(x: Frames) -> np.ndarray:
    """Marks the real frames. A frame of zeros inside a sequence stands for a missing one."""
    return (np.arange(x.values.shape[1]) < x.lengths[:, None]) & x.values.any(axis=-1)


def framed(x: np.ndarray | Frames) -> Frames:
    """Converts N×T×D numbers, whose last frames of zeros or NaN are padding. A vector is one frame."""
    if isinstance(x, Frames):
        return x
    if x.ndim > 3:
        raise ValueError(f"Sequences need the shape N×T×D, not {x.shape}.")
    x = x if x.ndim == 3 else np.asarray(x).reshape(len(x), 1, -1)
    values = mapped(lambda block: np.nan_to_num(block.astype(np.float32)), x)
    ends = np.arange(1, x.shape[1] + 1, dtype=np.int32)
    return Frames(values, per_row(lambda block: (block.any(axis=-1) * ends).max(axis=1), values))


class PaddedSequence(Standardised):
    """Standardises the real frames, unless `offset` is None. `shape` starts with the padded length."""

    @classmethod
    def fit(cls, name: str, values: np.ndarray | Frames, train: np.ndarray) -> Self:
        x = framed(numbers_of(name, values))

        def real() -> Iterator[np.ndarray]:
            return (part.values[_real(part)] for part in blocks(x, train))

        frames = int(np.sum(x.lengths[train]))
        tails = Tails.fit(real(), frames, x.values.shape[2])
        return cls(
            name, x.values.shape[1:], *moments(map(tails.compressed, real())), not frames, tails.described()
        )

    def apply(self, values: np.ndarray | Frames) -> Frames:
        """`Frames` in memory are changed in place, since a copy of a corpus may not fit."""
        x, steps = framed(numbers_of(self.name, values)), self.shape[0]
        self.check_shape(x.values.shape[2:], self.shape[1:])
        x = x._replace(lengths=np.zeros_like(x.lengths)) if self.unseen else x
        self.warn_of_extremes(np.where(_real(part)[..., None], part.values, np.nan) for part in blocks(x))
        if (longest := int(np.max(x.lengths))) > steps:
            raise ValueError(
                f"'{self.name}' has a sequence of {longest:,} frames, and the model reads {steps:,}. Shorten "
                f"it, or train on sequences that are padded to {longest:,} frames."
            )
        if isinstance(x.values, Lazy) or x.values.shape[1] != steps:
            return Frames(mapped(self._standardised, x), x.lengths)
        if self.offset is not None:
            for block in blocks(x):
                block.values[:] = self._standardised(block)
        return x

    def present(self, values: np.ndarray | Frames) -> np.ndarray:
        return (np.asarray(framed(numbers_of(self.name, values)).lengths) > 0) & (not self.unseen)

    def blank(self) -> Frames:
        return Frames(super().blank(), np.zeros(1, np.int32))

    def _standardised(self, block: Frames) -> np.ndarray:
        values = block.values
        if self.offset is not None:
            values = np.where(_real(block)[..., None], self.standardised(values), 0)
        padded = np.zeros((len(values), *self.shape), block.values.dtype)
        padded[:, : values.shape[1]] = values[:, : self.shape[0]]
        return padded
