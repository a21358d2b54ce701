"""A matrix product that spends no time on padding. Seven in ten of CMU-MOSI's frames are padding."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

_LEAST_WEIGHTS = 2**15  # A smaller product is quicker than finding its rows.
_TILES = 8
_TILE_ROWS = 16, 256


def _over_tiles(add: Callable[[Array, Array, Array], Array], start: Array, real: Array) -> Array:
    """Folds `add(total, rows, used)` over the real rows, a tile at a time. Unused places repeat a row."""
    size = min(max(len(real) // _TILES, _TILE_ROWS[0]), _TILE_ROWS[1])
    count, order = real.sum(), jnp.flatnonzero(real, size=len(real) + size, fill_value=real.argmax())

    def step(tile: Array, total: Array) -> Array:
        used = tile * size + jnp.arange(size) < count
        return add(total, jax.lax.dynamic_slice_in_dim(order, tile * size, size), used[:, None])

    return jax.lax.fori_loop(0, -(-count // size), step, start)


def _rows(x: Array, rows: Array) -> Array:
    return jnp.asarray(x).at[rows].get(mode="promise_in_bounds")


@jax.custom_vjp
def _tiled(x: Array, kernel: Array, real: Array) -> Array:
    def add(y: Array, rows: Array, _: Array) -> Array:
        return y.at[rows].set(_rows(x, rows) @ kernel, mode="promise_in_bounds")

    return _over_tiles(add, jnp.zeros((len(x), kernel.shape[1]), jnp.result_type(x, kernel)), real)


def _tiled_gradient(x: Array, gradient: Array, real: Array) -> Array:
    def add(total: Array, rows: Array, used: Array) -> Array:
        return total + jnp.where(used, _rows(x, rows), 0).T @ _rows(gradient, rows)

    return _over_tiles(add, jnp.zeros((x.shape[1], gradient.shape[1]), gradient.dtype), real)


def _backward(saved: tuple[Array, Array, Array], gradient: Array) -> tuple[Array, Array, None]:
    x, transposed, real = saved
    return _tiled(gradient, transposed, real), _tiled_gradient(x, gradient, real), None


# Saving the kernel transposed lets a scan do that once, not at every step.
_tiled.defvjp(lambda x, kernel, real: (_tiled(x, kernel, real), (x, kernel.T, real)), _backward)


def _pays(x: Array, outputs: int) -> bool:
    """An accelerator would lose more by waiting for the count of rows than it could save."""
    large = x.shape[1] * outputs >= _LEAST_WEIGHTS and len(x) >= 2 * _TILE_ROWS[0]
    return large and jax.default_backend() == "cpu"


def product(x: Array, kernel: Array, real: Array | None) -> Array:
    """N×D rows times a D×F kernel. Rows that are not `real` may come out as zero, so they must not matter."""
    return _tiled(x, kernel, real.ravel()) if real is not None and _pays(x, kernel.shape[1]) else x @ kernel


def kernel_gradient(x: Array, gradient: Array, real: Array) -> Array:
    """xᵀ·gradient, for an N×F gradient that is zero on the rows that are not `real`."""
    return _tiled_gradient(x, gradient, real.ravel()) if _pays(x, gradient.shape[1]) else x.T @ gradient
