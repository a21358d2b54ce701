"""Convolutions on blocks of pixels, as slices and one matrix product.

On a CPU, `lax.conv` inside a compiled loop is about ten times slower than this form, and layers with few
channels spend their time moving memory. So an image is cut once into 4×4 blocks, and every layer is a 2×2
convolution over blocks: on pixels, the first has an 8×8 kernel and a stride of 4.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


def to_blocks(images: Array, size: int) -> Array:
    """N×H×W×C to N×(H/size)×(W/size)×(size²·C), with zeros added below and to the right as needed."""
    images = jnp.pad(images, ((0, 0), (0, -images.shape[1] % size), (0, -images.shape[2] % size), (0, 0)))
    n, height, width, channels = images.shape
    rows = images.reshape(n, height // size, size, width // size, size * channels)
    return rows.swapaxes(2, 3).reshape(n, height // size, width // size, -1)


def from_blocks(blocks: Array, size: int) -> Array:
    """The inverse of `to_blocks`, but for its padding."""
    n, height, width, _ = blocks.shape
    rows = blocks.reshape(n, height, width, size, -1).swapaxes(2, 3)
    return rows.reshape(n, height * size, width * size, -1)


def _windows(x: Array) -> Array:
    corners = [x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]]
    return jnp.concatenate(corners, axis=-1).reshape(-1, 4 * x.shape[-1])


def convolve(x: Array, kernel: Array) -> Array:
    """An unpadded 2×2 convolution: N×H×W×C and 2×2×C×F give N×(H−1)×(W−1)×F."""
    n, height, width, channels = x.shape
    return (_windows(x) @ kernel.reshape(4 * channels, -1)).reshape(n, height - 1, width - 1, -1)


class Conv(nn.Module):
    """`convolve` with a learned kernel and bias."""

    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (2, 2, x.shape[-1], self.features))
        return convolve(x, kernel) + self.param("bias", jax.nn.initializers.zeros, (self.features,))
