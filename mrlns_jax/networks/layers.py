"""The layers of the sentiment models, with the initial weights that their PyTorch releases have."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fit_jax.nn.attention import Affine
from fit_jax.nn.layers import MLP


class Linear(nn.Module):
    """A dense layer. Its weights start uniform within ±`bound`, which is 1/√inputs by default."""

    features: int
    use_bias: bool = True
    bound: float | None = None
    zero_bias: bool = False

    def __call__(self, x: Array, real: Array | None = None) -> Array:
        return self.weights(x.shape[-1])(x, real)

    @nn.compact
    def weights(self, *inputs: int, stack: tuple[int, ...] = ()) -> Affine:
        """Returns the weights for inputs of this shape, with leading axes for a `stack` of such layers."""

        def uniform(name: str, shape: tuple[int, ...], bound: float) -> Array:
            # The `dropout` key is the hashed one, which compiles far faster.
            key = self.make_rng("dropout") if self.is_initializing() else None
            limits = stack + shape, jnp.float32, -bound, bound
            return self.param(name, lambda own: jax.random.uniform(own if key is None else key, *limits))

        bound = self.bound or math.prod(inputs) ** -0.5
        kernel, spread = uniform("kernel", (*inputs, self.features), bound), 0 if self.zero_bias else bound
        return Affine(kernel, uniform("bias", (self.features,), spread) if self.use_bias else None)


LinearMLP = functools.partial(MLP, layer=Linear)
LayerNorm = functools.partial(nn.LayerNorm, epsilon=1e-5)
BatchNorm = functools.partial(nn.BatchNorm, momentum=0.9, epsilon=1e-5, use_fast_variance=False)


def safe_norm(x: Array, floor: float = 1e-12) -> Array:
    """Returns √(Σx² + floor) over the last axis, whose gradient is finite at zero."""
    return jnp.sqrt(jnp.sum(x**2, axis=-1) + floor)


def cosine(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=-1) / (safe_norm(a) * safe_norm(b))
