"""Text, audio and vision, and their alignment in time."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames

# The order of the modalities in the models that need these three.
TEXT, AUDIO, VISION = range(3)
NAMES = ("text", "audio", "vision")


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
    ends = jnp.minimum(window_starts + window, frame_starts + frame)
    overlap = ends - jnp.maximum(window_starts, frame_starts)
    weights = (jnp.maximum(overlap, 0) / jnp.maximum(window, 1)).astype(x.values.dtype)
    return Frames(jnp.matmul(weights, jnp.where(x.mask, x.values, 0), precision="highest"), lengths)


def word_aligned(inputs: Sequence[Frames]) -> list[Frames]:
    """Resamples every modality to one frame for each of the text's."""
    text, *others = inputs
    return [text, *(resampled(x, text.lengths, text.values.shape[1]) for x in others)]


def squared_error(predictions: Array, target: Frames) -> Array:
    """Returns the mean squared error over the target's real frames."""
    errors = jnp.where(target.mask, predictions - target.values, 0) ** 2
    return errors.mean(axis=-1).sum() / jnp.maximum(target.lengths.sum(), 1)
