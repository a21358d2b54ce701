"""Multi-head attention, for DMD, MISA and BERT."""

import jax
import jax.numpy as jnp
from jax import Array

from mrlns_jax.layers import drop


def attend(
    query: Array,
    key: Array,
    value: Array,
    heads: int,
    visible: Array | None,
    rate: float,
    noise: Array | None,
) -> Array:
    """Projected B×Tq×w queries on B×Tk×w keys and values. `visible` broadcasts to B×heads×Tq×Tk.

    Scores are scaled by (w/heads)^−½. With the random key `noise`, dropout acts on the weights.
    """
    query, key, value = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
    if key.shape[1] == 1:  # A single key has all the weight, whatever the query.
        mixed = drop(jnp.ones((*query.shape[:3], 1)), rate, noise) * value
    else:
        scores = jnp.einsum("bqhd,bkhd->bhqk", query * query.shape[-1] ** -0.5, key)
        weights = jax.nn.softmax(scores if visible is None else scores + jnp.where(visible, 0, -1e30))
        mixed = jnp.einsum("bhqk,bkhd->bqhd", drop(weights, rate, noise), value)
    return mixed.reshape(*mixed.shape[:2], -1)
