"""Padded sequences, and conversions between a modality's two forms: sequences, or one vector a sample."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Frames(NamedTuple):
    """A batch of sequences of different lengths, padded on the right to a common length.

    The MRLNS estimators take this as a modality. A frame is one time step of a sequence.

    Attributes:
        values: The padded sequences, of shape B×T×D: B sequences of at most T frames with D features.
        lengths: The number of real frames in each sequence, of length B.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import Frames
        >>> Frames(jnp.ones((2, 3, 5)), lengths=jnp.array([3, 1])).mask[..., 0].tolist()
        [[True, True, True], [True, False, False]]
    """

    values: Any
    lengths: Any

    @property
    def mask(self) -> Array:
        """A boolean array of shape B×T×1, which is true for real frames and false for padding."""
        return (jnp.arange(self.values.shape[1]) < self.lengths[:, None])[..., None]


Modality = Frames | Array  # or B×D


def as_frames(x: Modality) -> Frames:
    """Returns a modality as sequences. Each vector becomes a sequence of one frame."""
    return x if isinstance(x, Frames) else Frames(pooled(x)[:, None], jnp.ones(len(x), jnp.int32))


def pooled(x: Modality) -> Array:
    """Reduces a modality to one vector for each sample.

    Args:
        x: `Frames`, or an array with one row for each of B samples.

    Returns:
        A B×D array. For `Frames` it is the mean of each sequence's real frames, or zero if it has none. An
        array has each of its rows flattened.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import Frames, pooled
        >>> pooled(Frames(jnp.array([[[1.0], [3.0], [99.0]]]), lengths=jnp.array([2]))).tolist()
        [[2.0]]
    """
    if not isinstance(x, Frames):
        return x.reshape(len(x), -1)
    return jnp.where(x.mask, x.values, 0).sum(axis=1) / jnp.maximum(x.lengths, 1)[:, None]
