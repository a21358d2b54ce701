"""The encoders and decoders that every method shares.

Layers with few channels spend their time moving memory. So an image is cut once into 4×4 blocks, and every
layer is a 2×2 convolution over blocks: on pixels, the first has an 8×8 kernel and a stride of 4.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fit_jax.nn.kernels import from_blocks, to_blocks
from fit_jax.nn.layers import MLP, Conv2x2
from fit_jax.nn.passes import in_mode

_BLOCK = 4
_CERTAINLY_ZERO = -30.0  # as a logit
_MIN_GRID = 3  # Two unpadded 2×2 convolutions need this many blocks a side.
_MAX_GRID = 8  # Larger grids are halved before the dense layer.


def _at_least(x: Array, side: int) -> Array:
    return jnp.pad(x, ((0, 0), (0, max(0, side - x.shape[1])), (0, max(0, side - x.shape[2])), (0, 0)))


class ConvEncoder(nn.Module):
    """Maps blocks to a vector. Each halving of the grid doubles the channels."""

    channels: int
    dense: int
    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        channels, level = self.channels, 0
        x = nn.relu(Conv2x2(channels, name="first")(_at_least(x, _MIN_GRID)))
        while max(x.shape[1:3]) > _MAX_GRID:
            channels, level = min(2 * channels, 8 * self.channels), level + 1
            x = nn.relu(Conv2x2(channels, name=f"halving_{level}")(_at_least(to_blocks(x, 2), _MIN_GRID)))
        x = nn.relu(Conv2x2(channels, name="last")(x))
        return MLP((self.dense,), self.outputs, name="dense")(x.reshape(len(x), -1))


class ConvDecoder(nn.Module):
    """Maps a vector to blocks of the given shape, by sub-pixel convolutions."""

    channels: int
    dense: int
    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, z: Array) -> Array:
        grids = [(self.shape[0] + 1, self.shape[1] + 1)]
        while max(grids[-1]) > _MAX_GRID + 1:
            grids.append((math.ceil(grids[-1][0] / 2) + 1, math.ceil(grids[-1][1] / 2) + 1))
        widths = [min(2**level, 8) * max(1, self.channels // 4) for level in range(len(grids))]
        x = nn.relu(MLP((self.dense,), math.prod(grids[-1]) * widths[-1], name="dense")(z))
        x = x.reshape(len(z), *grids[-1], -1)
        for level, (height, width) in reversed(list(enumerate(grids[:-1]))):
            x = nn.relu(Conv2x2(4 * widths[level], name=f"doubling_{level + 1}")(x))
            x = from_blocks(x, 2)[:, :height, :width]
        return Conv2x2(self.shape[2], name="last")(x)


class _Adapted(nn.Module):
    """A user's module, between two functions that fit it to packed inputs and to the code's width.

    It is training if it has a `dropout` key.
    """

    network: nn.Module
    before: Callable[[Array], Array]
    after: Callable[[Array], Array]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self.after(in_mode(self.network, self.before(x), self.has_rng("dropout")))


@dataclass(frozen=True)
class Networks:
    """The outer networks for inputs of one shape: a vector, H×W or H×W×C.

    They read and write inputs in a packed form (flat, or in blocks), and the losses compare packed forms.
    """

    shape: tuple[int, ...]
    network: str
    hidden: tuple[int, ...]
    channels: int
    own_encoder: nn.Module | None = None
    own_decoder: nn.Module | None = None

    def __post_init__(self) -> None:
        if self.convolves and len(self.shape) not in (2, 3):
            raise ValueError(f"`network=conv` needs images, not the shape {self.shape}. Use `network=mlp`.")

    @property
    def convolves(self) -> bool:
        return len(self.shape) > 1 if self.network == "auto" else self.network == "conv"

    def pack(self, x: Array) -> Array:
        """Converts N inputs to floats in the packed form. `uint8` is scaled to [0, 1]."""
        x = x / 255 if x.dtype == jnp.uint8 else x.astype(jnp.float32)
        if not self.convolves:
            return x.reshape(len(x), -1)
        return to_blocks(x.reshape(len(x), *self.shape[:2], -1), _BLOCK)

    def unpack(self, x: Array) -> Array:
        if self.convolves:
            x = from_blocks(x, _BLOCK)[:, : self.shape[0], : self.shape[1]]
        return x.reshape(len(x), *self.shape)

    def masked(self, logits: Array) -> Array:
        """Sets the padding's logits far below zero, so that it adds no error and no gradient."""
        if not (self.convolves and any(side % _BLOCK for side in self.shape[:2])):
            return logits
        return jnp.where(self.pack(jnp.ones((1, *self.shape))) > 0, logits, _CERTAINLY_ZERO)

    def encoder(self, outputs: int) -> nn.Module:
        if self.own_encoder is not None:
            # Flax's convolutions need a channel axis.
            return _Adapted(
                self.own_encoder,
                lambda x: self.unpack(x)[..., None] if len(self.shape) == 2 else self.unpack(x),
                lambda y: nn.Dense(outputs, name="output")(y.reshape(len(y), -1)),
            )
        if not self.convolves:
            return MLP(self.hidden, outputs)
        return ConvEncoder(self.channels, self.hidden[-1], outputs)

    def decoder(self) -> nn.Module:
        if self.own_decoder is not None:
            return _Adapted(self.own_decoder, jnp.asarray, self._packed_outputs)
        if not self.convolves:
            return MLP(self.hidden[::-1], math.prod(self.shape))
        grid = [math.ceil(side / _BLOCK) for side in self.shape[:2]]
        shape = (*grid, _BLOCK**2 * math.prod(self.shape[2:]))
        return ConvDecoder(self.channels, self.hidden[-1], shape)

    def _packed_outputs(self, y: Array) -> Array:
        if math.prod(y.shape[1:]) != math.prod(self.shape):
            raise ValueError(f"The decoder's outputs have shape {y.shape[1:]}, and the inputs {self.shape}.")
        return self.pack(y.reshape(len(y), *self.shape))
