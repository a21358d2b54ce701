"""Padded sequences, and a modality's two forms: a sequence, or one vector per sample."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Frames(NamedTuple):
    """B sequences: `values` is B×T×D and padded on the right, and `lengths` counts each one's real frames."""

    values: Any
    lengths: Any

    @property
    def mask(self) -> Array:
        """B×T×1, true on the real frames."""
        return (jnp.arange(self.values.shape[1]) < self.lengths[:, None])[..., None]


Modality = Frames | Array  # or B×D


def as_frames(x: Modality) -> Frames:
    """A vector is a sequence of one frame."""
    return x if isinstance(x, Frames) else Frames(pooled(x)[:, None], jnp.ones(len(x), jnp.int32))


def pooled(x: Modality) -> Array:
    """B×D: the mean of a sequence's real frames (zero if it has none), or an array flattened."""
    if not isinstance(x, Frames):
        return x.reshape(len(x), -1)
    return jnp.where(x.mask, x.values, 0).sum(axis=1) / jnp.maximum(x.lengths, 1)[:, None]
