"""The layers of the sentiment models, with the initial weights that their PyTorch releases have.

Call these inside a compact Flax module. `affine` returns plain arrays with a method, which may go
into a `lax.scan` or on to another module.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mrlns_jax.skipping import product


class Uniform(nn.Module):
    """A weight that starts uniform within ±`bound`."""

    @nn.compact
    def __call__(self, shape: tuple[int, ...], bound: float) -> Array:
        # The `dropout` key is the hashed one, which compiles far faster.
        own = self.make_rng("dropout") if self.is_initializing() else None
        return self.param(
            "weight",
            lambda key: jax.random.uniform(key if own is None else own, shape, "float32", -bound, bound),
        )


class Affine(NamedTuple):
    kernel: Array
    bias: Array | None = None

    def __call__(self, x: Array, real: Array | None = None) -> Array:
        """With a mask of the `real` rows, the others may be skipped."""
        y = product(x.reshape(-1, x.shape[-1]), self.kernel, real)
        return (y if self.bias is None else y + self.bias).reshape(*x.shape[:-1], -1)


def affine(inputs: int, outputs: int, bias: bool = True) -> Affine:
    bound = inputs**-0.5
    return Affine(Uniform()((inputs, outputs), bound), Uniform()((outputs,), bound) if bias else None)


def dense(x: Array, width: int, real: Array | None = None) -> Array:
    return affine(x.shape[-1], width)(x, real)


def standardised(x: Array, epsilon: float = 1e-5) -> Array:
    """A layer norm without its weights."""
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.mean(centred**2, axis=-1, keepdims=True) + epsilon)


def layer_norm(x: Array) -> Array:
    return nn.LayerNorm(epsilon=1e-5)(x)


def batch_norm(x: Array, training: bool, mask: Array | None = None) -> Array:
    norm = nn.BatchNorm(not training, momentum=0.9, epsilon=1e-5, use_fast_variance=False)
    return norm(x, mask=None if mask is None else jnp.broadcast_to(mask, x.shape))


def drop(x: Array, rate: float, key: Array | None) -> Array:
    """Dropout; none without a key."""
    if key is None or (isinstance(rate, int | float) and rate == 0):
        return x
    kept = jax.random.bits(key, x.shape, jnp.uint32) >= jnp.asarray(rate * 2.0**32).astype(jnp.uint32)
    return jnp.where(kept, x * (1 / (1 - rate)), 0)


class Keys(nn.Module):
    """Random keys, in an array of the given shape. None unless training, when there is a `dropout` key."""

    @nn.compact
    def __call__(self, *shape: int) -> Any:
        if not self.has_rng("dropout"):
            return None
        key = self.make_rng("dropout")
        return jax.random.split(key, shape) if shape else key


def dropout(x: Array, rate: float) -> Array:
    return drop(x, rate, Keys()()) if rate else x


def mlp(x: Array, hidden: int, rate: float, outputs: int, real: Array | None = None) -> Array:
    return dense(dropout(nn.relu(dense(x, hidden, real)), rate), outputs, real)


def safe_norm(x: Array, floor: float = 1e-12) -> Array:
    """√(Σx² + floor) over the last axis, whose gradient is finite at zero."""
    return jnp.sqrt(jnp.sum(x**2, axis=-1) + floor)


def cosine(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=-1) / (safe_norm(a) * safe_norm(b))
