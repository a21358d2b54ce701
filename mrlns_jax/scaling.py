"""A modality's shape and standardisation, fitted on the training rows."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from mrlns_jax.frames import Frames

_BLOCK = 128  # sequences


def _present(x: Frames, rows: Any) -> np.ndarray:
    """A frame of zeros inside a sequence stands for a missing one."""
    return (np.arange(x.values.shape[1]) < x.lengths[rows, None]) & x.values[rows].any(axis=-1)


def _blocks(count: int) -> Iterator[slice]:
    return (slice(first, first + _BLOCK) for first in range(0, count, _BLOCK))


def as_modality(x: np.ndarray | Frames, sequences: bool) -> np.ndarray | Frames:
    """With `sequences`, N×T×D numbers become `Frames`, whose last frames of zeros or NaN are padding."""
    if isinstance(x, Frames):
        return x
    if not sequences or x.ndim != 3:
        return x[:, None] if x.ndim == 1 else x
    values = np.nan_to_num(x.astype(np.float32))
    return Frames(
        values, (values.any(axis=-1) * np.arange(1, values.shape[1] + 1, dtype=np.int32)).max(axis=1)
    )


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
        if isinstance(x, Frames):
            parts = (x.values[train[block]][_present(x, train[block])] for block in _blocks(len(train)))
        else:
            parts = (part[~np.isnan(part).all(axis=1)] for part in [x[train].reshape(len(train), -1)])
        for part in filter(len, parts):
            scaler.partial_fit(part.astype(np.float64))
        if not hasattr(scaler, "mean_"):  # It is missing throughout, so the model learns nothing of it.
            return cls(name, shape, isinstance(x, Frames), [0.0], [1.0])
        return cls(name, shape, isinstance(x, Frames), scaler.mean_.tolist(), scaler.scale_.tolist())

    def apply(self, x: np.ndarray | Frames) -> Any:
        """Float32 in this shape. Sequences may be changed in place."""
        one_frame = self.sequence and isinstance(x, np.ndarray) and x.ndim == 2
        x = as_modality(np.expand_dims(x, 1) if one_frame else x, self.sequence)
        given, skip = (x.values if isinstance(x, Frames) else x).shape[1:], isinstance(x, Frames)
        if (skip, len(given)) != (self.sequence, len(self.shape)) or given[skip:] != tuple(self.shape[skip:]):
            own, trained = ("×".join(map(str, shape[skip:])) for shape in (given, self.shape))
            raise ValueError(f"'{self.name}' has {own} features, but the model was trained on {trained}.")
        if not isinstance(x, Frames):
            flat = (x.reshape(len(x), -1) - np.asarray(self.mean)) / self.scale
            return np.nan_to_num(flat).astype(np.float32).reshape(x.shape)
        x = self._fitted_length(x)
        for block in _blocks(len(x.values)) if self.mean is not None else ():
            scaled = (x.values[block] - np.asarray(self.mean)) / self.scale
            x.values[block] = np.where(_present(x, block)[..., None], scaled, 0)
        return x

    def _fitted_length(self, x: Frames) -> Frames:
        steps = self.shape[0]
        if x.values.shape[1] == steps:
            return x
        if cut := np.sum(x.lengths > steps):
            warnings.warn(
                f"{cut} sequences of '{self.name}' were cut to the model's {steps} frames.", stacklevel=2
            )
        values = np.zeros((len(x.values), *self.shape), x.values.dtype)
        values[:, : x.values.shape[1]] = x.values[:, :steps]
        return Frames(values, np.minimum(x.lengths, steps))
