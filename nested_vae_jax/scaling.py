"""The inputs' shape and scale, fitted on the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from nested_vae_jax.losses import Likelihood


def _shape(x: np.ndarray) -> tuple[int, ...]:
    """One input's. An image's single channel is dropped."""
    shape = x.shape[1:] or (1,)
    if len(shape) > 3 or shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"The inputs have rows of shape {shape}. Give vectors, H×W, H×W×1 or H×W×3.")
    return shape[:2] if shape[2:] == (1,) else shape


def _unit(x: np.ndarray) -> np.ndarray:
    """Bytes stand for [0, 1] in images, so a model takes them and floats alike."""
    return x / np.float32(255) if x.dtype == np.uint8 and x.ndim > 2 else x


@dataclass(frozen=True)
class Scaling:
    """A vector's columns are standardised. Images are brought from their range in training to [0, 1]."""

    shape: Sequence[int]
    offset: Any
    scale: Any

    @classmethod
    def fit(cls, train: np.ndarray) -> "Scaling":
        shape, train = _shape(train), _unit(train)
        if (train == train[0]).all():
            raise ValueError(
                f"All {len(train)} sample(s) to train on are equal, so there is nothing to learn."
            )
        if len(shape) > 1:
            return cls(shape, float(train.min()), float(train.max()) - float(train.min()))
        scaler = StandardScaler().fit(train.reshape(len(train), -1).astype(np.float64))
        return cls(shape, scaler.mean_.tolist(), scaler.scale_.tolist())

    @property
    def likelihood(self) -> Likelihood:
        return "bernoulli" if len(self.shape) > 1 else "gaussian"

    def apply(self, x: np.ndarray) -> np.ndarray:
        if _shape(x) != tuple(self.shape):
            raise ValueError(
                f"The inputs have shape {_shape(x)}, but the model was trained on {tuple(self.shape)}."
            )
        values = _unit(x).reshape(len(x), *self.shape)
        if len(self.shape) == 1:
            return ((values - np.array(self.offset)) / self.scale).astype(np.float32)
        scaled = (values - self.offset) / self.scale
        if not -0.5 < scaled.mean() < 1.5 or (self.scale > 100 and 0 < values.max() <= 1):
            raise ValueError(
                f"The images range from {values.min():g} to {values.max():g}, and those in training from "
                f"{self.offset:g} to {self.offset + self.scale:g} (uint8 counts as 0 to 1). Scale them alike."
            )
        return scaled.clip(0, 1).astype(np.float32)

    def undo(self, scaled: np.ndarray, like: np.ndarray) -> np.ndarray:
        """In the shape and range of the inputs `like`."""
        values = (scaled * np.array(self.scale) + self.offset).reshape(like.shape)
        return np.round(255 * values).astype(np.uint8) if like.dtype == np.uint8 and like.ndim > 2 else values
