"""Random keys that cost a few integer operations, for dropout and the sentiment models' initial weights.

On a CPU each use of JAX's own generator is a loop to compile and an array to store. DMD has hundreds, and
they would take most of its time. These hash each position instead, and fuse with their neighbours.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl
from jax.typing import ArrayLike


def _scrambled(x: Array) -> Array:
    """The finaliser of MurmurHash3."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    positions = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    bits = _scrambled(positions * (key[0] | 1) + key[1]).astype(f"uint{width}")
    return bits << 32 if width == 64 else bits


def _fold_in(key: Array, data: ArrayLike) -> Array:
    return _scrambled(_scrambled(key + jnp.asarray(data).astype(jnp.uint32)) ^ key[::-1])


_HASHED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.array([1, 2], jnp.uint32), seed),
    split=lambda key, shape: _bits(~key, 32, (*shape, 2)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="hashed",
    tag="hash",
)


def hashed(key: Array) -> Array:
    """Such a key, from any other. All of `jax.random` takes it."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=_HASHED)
