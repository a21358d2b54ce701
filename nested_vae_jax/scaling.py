"""The inputs' shape and scale, fitted on the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from nested_vae_jax.losses import Likelihood
from sweep_jax.blocks import blocks, mapped


def _shape(x: np.ndarray) -> tuple[int, ...]:
    """One input's. An image's single channel is dropped."""
    shape = x.shape[1:] or (1,)
    if len(shape) > 3 or shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"The inputs have rows of shape {shape}. Give vectors, H×W, H×W×1 or H×W×3.")
    return shape[:2] if shape[2:] == (1,) else shape


def _unit(x: np.ndarray) -> np.ndarray:
    """Bytes stand for [0, 1] in images, so a model takes them and floats alike."""
    return x / np.float32(255) if x.dtype == np.uint8 and x.ndim > 2 else x


def _range(images: np.ndarray, rows: np.ndarray | None = None) -> tuple[float, float, float]:
    """The least, the greatest and the mean value."""
    parts = ((x.min(), x.max(), x.sum(dtype=float), x.size) for x in map(_unit, blocks(images, rows)))
    lows, highs, sums, sizes = zip(*parts, strict=True)
    return float(min(lows)), float(max(highs)), sum(sums) / sum(sizes)


@dataclass(frozen=True)
class Scaling:
    """A vector's columns are standardised. Images are brought from their range in training to [0, 1]."""

    shape: Sequence[int]
    offset: Any
    scale: Any

    @classmethod
    def fit(cls, x: np.ndarray, train: np.ndarray | None = None) -> "Scaling":
        """`train` holds the rows to fit on; by default all."""
        shape, first = _shape(x), next(blocks(x, train))[0]
        if all((block == first).all() for block in blocks(x, train)):
            count = len(x if train is None else train)
            raise ValueError(f"All {count} sample(s) to train on are equal, so there is nothing to learn.")
        if len(shape) > 1:
            low, high, _ = _range(x, train)
            return cls(shape, low, high - low)
        scaler = StandardScaler()
        for block in blocks(x, train):
            scaler.partial_fit(block.reshape(len(block), -1).astype(np.float64))
        return cls(shape, scaler.mean_.tolist(), scaler.scale_.tolist())

    @property
    def likelihood(self) -> Likelihood:
        return "bernoulli" if len(self.shape) > 1 else "gaussian"

    def apply(self, x: np.ndarray) -> Any:
        """Float32, and `Lazy` if large."""
        if _shape(x) != tuple(self.shape):
            raise ValueError(
                f"The inputs have shape {_shape(x)}, but the model was trained on {tuple(self.shape)}."
            )
        if len(self.shape) > 1:
            low, high, mean = _range(x)
            if not -0.5 < (mean - self.offset) / self.scale < 1.5 or (self.scale > 100 and 0 < high <= 1):
                raise ValueError(
                    f"The images range from {low:g} to {high:g}, and those in training from {self.offset:g} "
                    f"to {self.offset + self.scale:g} (uint8 counts as 0 to 1). Scale them alike."
                )
        return mapped(self._scaled, x)

    def _scaled(self, block: np.ndarray) -> np.ndarray:
        values = _unit(block).reshape(len(block), *self.shape)
        if len(self.shape) == 1:
            return ((values - np.array(self.offset)) / self.scale).astype(np.float32)
        return ((values - self.offset) / self.scale).clip(0, 1).astype(np.float32)

    def undo(self, scaled: np.ndarray, like: np.ndarray) -> np.ndarray:
        """In the shape and range of the inputs `like`."""
        values = (scaled * np.array(self.scale) + self.offset).reshape(like.shape)
        return np.round(255 * values).astype(np.uint8) if like.dtype == np.uint8 and like.ndim > 2 else values
