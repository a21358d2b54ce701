"""The pure functions of a transformer's layer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fit_jax.nn.functions import drop
from fit_jax.nn.kernels import product


class Affine(NamedTuple):
    """The weights of a dense layer as plain arrays, which may go into a `lax.scan` or to another module."""

    kernel: Array
    bias: Array | None = None

    def __call__(self, x: Array, real: Array | None = None) -> Array:
        """With a mask of the `real` rows, the others may be skipped."""
        y = product(x.reshape(-1, x.shape[-1]), self.kernel, real)
        return (y if self.bias is None else y + self.bias).reshape(*x.shape[:-1], -1)


def standardised(x: Array, epsilon: float = 1e-5) -> Array:
    """Applies a layer norm without its weights."""
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.mean(centred**2, axis=-1, keepdims=True) + epsilon)


def attend(
    query: Array, key: Array, value: Array, heads: int, mask: Array | None, rate: float, noise: Array | None
) -> Array:
    """Attends from B×Tq×w queries to B×Tk×w keys and values, where `mask` (B×heads×Tq×Tk) allows.

    Scores are scaled by (w/heads)^−½. With the random key `noise`, dropout acts on the weights.
    """
    query, key, value = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
    if key.shape[1] == 1:  # A single key has all the weight, whatever the query.
        mixed = drop(jnp.ones((*query.shape[:3], 1)), rate, noise) * value
    else:
        scores = jnp.einsum("bqhd,bkhd->bhqk", query * query.shape[-1] ** -0.5, key)
        weights = jax.nn.softmax(scores if mask is None else scores + jnp.where(mask, 0, -1e30))
        mixed = jnp.einsum("bhqk,bkhd->bqhd", drop(weights, rate, noise), value)
    return mixed.reshape(*mixed.shape[:2], -1)
