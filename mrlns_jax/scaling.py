"""A modality's shape and standardisation, fitted on the training rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from mrlns_jax.frames import Frames
from sweep_jax.blocks import Lazy, blocks, mapped, per_row


def _present(x: Frames) -> np.ndarray:
    """A frame of zeros inside a sequence stands for a missing one."""
    return (np.arange(x.values.shape[1]) < x.lengths[:, None]) & x.values.any(axis=-1)


def _known(block: np.ndarray | Frames) -> np.ndarray:
    """The frames, or the flattened rows, that are not missing."""
    if isinstance(block, Frames):
        return block.values[_present(block)]
    flat = block.reshape(len(block), -1)
    return flat[~np.isnan(flat).all(axis=1)]


def as_modality(x: np.ndarray | Frames, sequences: bool) -> np.ndarray | Frames:
    """With `sequences`, N×T×D numbers become `Frames`, whose last frames of zeros or NaN are padding."""
    if isinstance(x, Frames):
        return x
    if not sequences or x.ndim != 3:
        return x[:, None] if x.ndim == 1 else x
    values = mapped(lambda block: np.nan_to_num(block.astype(np.float32)), x)
    ends = np.arange(1, x.shape[1] + 1, dtype=np.int32)
    return Frames(values, per_row(lambda block: (block.any(axis=-1) * ends).max(axis=1), values))


@dataclass(frozen=True)
class Scaling:
    """What is missing (NaN in a vector, a frame of zeros in a sequence) becomes the training mean, 0.

    Attributes:
        name: The modality's.
        shape: A sample's. A sequence's starts with its padded length, and is only that for tokens.
        sequence: Whether the model reads `Frames`.
        mean: Of each column; None if the modality is used as it is.
        scale: Their standard deviations; 1 for a constant column.
    """

    name: str
    shape: Sequence[int]
    sequence: bool
    mean: Sequence[float] | None = None
    scale: Sequence[float] | None = None

    @classmethod
    def fit(cls, name: str, x: np.ndarray | Frames, train: np.ndarray) -> "Scaling":
        scaler, shape = StandardScaler(), (x.values if isinstance(x, Frames) else x).shape[1:]
        for part in filter(len, map(_known, blocks(x, train))):
            scaler.partial_fit(part.astype(np.float64))
        if not hasattr(scaler, "mean_"):  # It is missing throughout, so the model learns nothing of it.
            return cls(name, shape, isinstance(x, Frames), [0.0], [1.0])
        return cls(name, shape, isinstance(x, Frames), scaler.mean_.tolist(), scaler.scale_.tolist())

    def apply(self, x: np.ndarray | Frames) -> Any:
        """Float32 in this shape, and `Lazy` if large. Sequences in memory may be changed in place."""
        one_frame = self.sequence and isinstance(x, np.ndarray) and x.ndim == 2
        x = as_modality(np.expand_dims(x, 1) if one_frame else x, self.sequence)
        given, skip = (x.values if isinstance(x, Frames) else x).shape[1:], isinstance(x, Frames)
        if (skip, len(given)) != (self.sequence, len(self.shape)) or given[skip:] != tuple(self.shape[skip:]):
            own, trained = ("×".join(map(str, shape[skip:])) for shape in (given, self.shape))
            raise ValueError(f"'{self.name}' has {own} features, but the model was trained on {trained}.")
        if not isinstance(x, Frames):
            return mapped(self._vectors, x)
        steps = self.shape[0]
        if cut := np.sum(x.lengths > steps):
            warnings.warn(
                f"{cut} sequences of '{self.name}' were cut to the model's {steps} frames.", stacklevel=2
            )
        if isinstance(x.values, Lazy) or given[0] != steps:
            return Frames(mapped(self._frames, x), np.minimum(x.lengths, steps))
        for block in blocks(x) if self.mean is not None else ():
            block.values[:] = self._frames(block)
        return x

    def _vectors(self, block: np.ndarray) -> np.ndarray:
        flat = (block.reshape(len(block), -1) - np.asarray(self.mean)) / self.scale
        return np.nan_to_num(flat).astype(np.float32).reshape(block.shape)

    def _frames(self, block: Frames) -> np.ndarray:
        values = block.values
        if self.mean is not None:
            values = np.where(_present(block)[..., None], (values - np.asarray(self.mean)) / self.scale, 0)
        fitted = np.zeros((len(values), *self.shape), block.values.dtype)
        fitted[:, : values.shape[1]] = values[:, : self.shape[0]]
        return fitted
