"""The encoders and decoders that every method shares."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nested_vae_jax.config import Config
from nested_vae_jax.convolution import Conv, from_blocks, to_blocks

_BLOCK = 4
_MIN_GRID = 3  # Two unpadded 2×2 convolutions need this many blocks a side.
_MAX_GRID = 8  # Larger grids are halved before the dense layer.


class MLP(nn.Module):
    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(self.outputs)(x)


def _at_least(x: Array, side: int) -> Array:
    return jnp.pad(x, ((0, 0), (0, max(0, side - x.shape[1])), (0, max(0, side - x.shape[2])), (0, 0)))


class ConvEncoder(nn.Module):
    """Blocks to a vector. Each halving of the grid doubles the channels."""

    channels: int
    dense: int
    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        channels = self.channels
        x = nn.relu(Conv(channels)(_at_least(x, _MIN_GRID)))
        while max(x.shape[1:3]) > _MAX_GRID:
            channels = min(2 * channels, 8 * self.channels)
            x = nn.relu(Conv(channels)(_at_least(to_blocks(x, 2), _MIN_GRID)))
        x = nn.relu(Conv(channels)(x))
        return MLP((self.dense,), self.outputs)(x.reshape(len(x), -1))


class ConvDecoder(nn.Module):
    """A vector to blocks of the given shape, by sub-pixel convolutions."""

    channels: int
    dense: int
    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, z: Array) -> Array:
        grids = [(self.shape[0] + 1, self.shape[1] + 1)]
        while max(grids[-1]) > _MAX_GRID + 1:
            grids.append((math.ceil(grids[-1][0] / 2) + 1, math.ceil(grids[-1][1] / 2) + 1))
        widths = [min(2**level, 8) * max(1, self.channels // 4) for level in range(len(grids))]
        x = nn.relu(MLP((self.dense,), math.prod(grids[-1]) * widths[-1])(z)).reshape(len(z), *grids[-1], -1)
        for (height, width), channels in zip(grids[-2::-1], widths[-2::-1], strict=True):
            x = from_blocks(nn.relu(Conv(4 * channels)(x)), 2)[:, :height, :width]
        return Conv(self.shape[2])(x)


class _Adapted(nn.Module):
    """A user's module, between two functions that fit it to packed inputs and to the code's width."""

    network: nn.Module
    before: Callable[[Array], Array]
    after: Callable[[Array], Array]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self.after(self.network(self.before(x)))


@dataclass(frozen=True)
class Networks:
    """The outer networks for inputs of one shape: a vector, H×W or H×W×C.

    They read and write inputs in a packed form (flat, or in blocks), and the losses compare packed forms.
    """

    config: Config
    shape: tuple[int, ...]
    own_encoder: nn.Module | None = None
    own_decoder: nn.Module | None = None

    def __post_init__(self) -> None:
        if self._convolves and len(self.shape) not in (2, 3):
            raise ValueError(f"The 'conv' network needs images, not inputs of shape {self.shape}. Use 'mlp'.")

    @property
    def _convolves(self) -> bool:
        return len(self.shape) > 1 if self.config.network == "auto" else self.config.network == "conv"

    def pack(self, x: Array) -> Array:
        """N inputs as floats in the packed form. `uint8` is scaled to [0, 1]."""
        x = x / 255 if x.dtype == jnp.uint8 else x.astype(jnp.float32)
        if not self._convolves:
            return x.reshape(len(x), -1)
        return to_blocks(x.reshape(len(x), *self.shape[:2], -1), _BLOCK)

    def unpack(self, x: Array) -> Array:
        if self._convolves:
            x = from_blocks(x, _BLOCK)[:, : self.shape[0], : self.shape[1]]
        return x.reshape(len(x), *self.shape)

    def encoder(self, outputs: int) -> nn.Module:
        if self.own_encoder is not None:

            def images(x: Array) -> Array:
                """Flax's convolutions need a channel axis."""
                return self.unpack(x)[..., None] if len(self.shape) == 2 else self.unpack(x)

            return _Adapted(self.own_encoder, images, lambda y: nn.Dense(outputs)(y.reshape(len(y), -1)))
        if not self._convolves:
            return MLP(self.config.hidden, outputs)
        return ConvEncoder(self.config.channels, self.config.hidden[-1], outputs)

    def decoder(self) -> nn.Module:
        if self.own_decoder is not None:
            return _Adapted(
                self.own_decoder, jnp.asarray, lambda y: self.pack(y.reshape(len(y), *self.shape))
            )
        if not self._convolves:
            return MLP(self.config.hidden[::-1], math.prod(self.shape))
        grid = [math.ceil(side / _BLOCK) for side in self.shape[:2]]
        shape = (*grid, _BLOCK**2 * math.prod(self.shape[2:]))
        return ConvDecoder(self.config.channels, self.config.hidden[-1], shape)
