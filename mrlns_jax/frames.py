"""Padded sequences, and a modality's two forms: a sequence, or one vector per sample."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

# The order of the modalities in the models that need these three.
TEXT, AUDIO, VISION = range(3)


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


def resampled(x: Frames, lengths: Array, steps: int) -> Frames:
    """Cuts each sequence's real frames into `lengths` equal windows, and averages each. B×`steps`×D.

    A frame that two windows share counts in each by its overlap. So a sequence that has that length already
    is unchanged, and a single frame is repeated.
    """
    if x.values.shape[1] == 1:
        return Frames(jnp.repeat(jnp.where(x.mask, x.values, 0), steps, axis=1), lengths)
    # Time is counted in units that make every edge a whole number.
    window, frame = x.lengths[:, None, None], lengths[:, None, None]
    window_starts = jnp.arange(steps)[:, None] * window
    frame_starts = jnp.arange(x.values.shape[1]) * frame
    overlap = jnp.minimum(window_starts + window, frame_starts + frame) - jnp.maximum(
        window_starts, frame_starts
    )
    weights = jnp.maximum(overlap, 0) / jnp.maximum(window, 1)
    return Frames(jnp.matmul(weights, jnp.where(x.mask, x.values, 0), precision="highest"), lengths)


def word_aligned(inputs: Any) -> list[Frames]:
    """Every modality with one frame for each of the text's."""
    text, *others = map(as_frames, inputs)
    return [text, *(resampled(x, text.lengths, text.values.shape[1]) for x in others)]


def squared_error(predictions: Array, target: Frames) -> Array:
    """The mean squared error over the target's real frames."""
    errors = jnp.where(target.mask, predictions - target.values, 0) ** 2
    return errors.mean(axis=-1).sum() / jnp.maximum(target.lengths.sum(), 1)
