"""Dropout, a running average, a schedule and the MMD, as pure functions. This module does not load Flax."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fit_jax.nn.kernels import random_bytes

_SCALES = (0.1, 0.2, 0.5, 1, 2, 5, 10)
MMD_KERNELS: dict[str, Callable[[Array, int], ArrayLike]] = {
    "zhao": lambda r, d: jnp.exp(-r / d**2),
    "rbf": lambda r, d: jnp.exp(-r / (2 * d)),
    "inverse_multiquadric": lambda r, d: sum(2 * d * s / (2 * d * s + r) for s in _SCALES),
}


def drop(x: Array, rate: ArrayLike, key: Array | None, coarse: bool = False) -> Array:
    """Applies dropout if there is a key. `coarse` is faster, and rounds the rate down to 256ths."""
    if key is None or (isinstance(rate, int | float) and rate == 0):
        return x
    draws = random_bytes(key, x.shape) if coarse else ~jax.random.bits(key, x.shape, jnp.uint32)
    levels = 2.0 ** jnp.iinfo(draws.dtype).bits
    dropped = jnp.floor(levels * jnp.float32(rate))
    return jnp.where(draws >= dropped.astype(draws.dtype), x * (levels / (levels - dropped)), 0)


def moving_average(average: Any, value: Any, step: Array, memory: int = 100, warmup: int = 1) -> Any:
    """Updates a running average over the last min(`memory`, 1 + step/`warmup`) steps. It has no gradient."""
    rate = jnp.maximum(1 / memory, warmup / (step + warmup))
    return jax.tree.map(lambda old, new: rate * jax.lax.stop_gradient(new) + (1 - rate) * old, average, value)


def cosine_decay(rate: ArrayLike, steps: ArrayLike) -> Callable[[ArrayLike], ArrayLike]:
    """Returns an Optax schedule from `rate` to 0. Unlike Optax's own, it takes a traced number of steps."""
    return lambda count: rate * 0.5 * (1 + jnp.cos(jnp.pi * jnp.minimum(jnp.divide(count, steps), 1)))


def mean_discrepancy(a: Array, b: Array, kernel: str = "zhao", unbiased: bool = False) -> Array:
    """Returns MMD² = mean k(a, a) + mean k(b, b) − 2·mean k(a, b) for two B×d arrays."""

    def gram(x: Array, y: Array) -> ArrayLike:
        squares = jnp.sum(x**2, axis=1)[:, None] + jnp.sum(y**2, axis=1) - 2 * x @ y.T
        return MMD_KERNELS[kernel](jnp.maximum(squares, 0), x.shape[1])

    counted = ~jnp.eye(len(a), dtype=bool) if unbiased else None
    return jnp.mean(gram(a, a) + gram(b, b), where=counted) - 2 * jnp.mean(gram(a, b))
