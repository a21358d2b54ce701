"""Forms of common operations that are several times faster on a CPU than JAX's own. The layers call them."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl
from jax.typing import ArrayLike

_MIN_WEIGHTS = 2**15  # A smaller product is quicker than finding its rows.
_TILES = 8
_TILE_ROWS = 16, 256


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def map_over(function: Callable[[Any], Array], stack: Any) -> Array:
    """Maps a large function over axis 0: in one batch, or on a CPU in a loop, whose arrays fit its caches."""
    return jax.lax.map(function, stack) if on_cpu() else jax.vmap(function)(stack)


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


def _tiling_helps(x: Array, outputs: int) -> bool:
    """An accelerator would lose more by waiting for the count of rows than it could save."""
    large = x.shape[1] * outputs >= _MIN_WEIGHTS and len(x) >= 2 * _TILE_ROWS[0]
    return large and on_cpu()


def product(x: Array, kernel: Array, real: Array | None) -> Array:
    """Multiplies N×D rows by a D×F kernel. Rows that are not `real` are padding, and may come out as zero."""
    return (
        _tiled(x, kernel, real.ravel())
        if real is not None and _tiling_helps(x, kernel.shape[1])
        else x @ kernel
    )


def kernel_gradient(x: Array, gradient: Array, real: Array) -> Array:
    """Returns xᵀ·gradient, for an N×F gradient that is zero on the rows that are not `real`."""
    return (
        _tiled_gradient(x, gradient, real.ravel()) if _tiling_helps(x, gradient.shape[1]) else x.T @ gradient
    )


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
    """Converts a JAX key to a hashed key, which is cheaper to compile. All of `jax.random` takes it.

    Each use of JAX's own generator is a loop to compile and an array to store, and DMD has hundreds. A hashed
    key hashes each position instead, which fuses with the operations around it.
    """
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=_HASHED)


def random_bytes(key: Array, shape: tuple[int, ...]) -> Array:
    """Draws `uint8` values, four from each random word."""
    words = jax.random.bits(key, (-(-math.prod(shape) // 4),), jnp.uint32)
    return jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[: math.prod(shape)].reshape(shape)


def to_blocks(images: Array, size: int) -> Array:
    """Cuts N×H×W×C images into N×(H/size)×(W/size)×(size²·C) blocks, padding below and to the right."""
    images = jnp.pad(images, ((0, 0), (0, -images.shape[1] % size), (0, -images.shape[2] % size), (0, 0)))
    n, height, width, channels = images.shape
    rows = images.reshape(n, height // size, size, width // size, size * channels)
    return rows.swapaxes(2, 3).reshape(n, height // size, width // size, -1)


def from_blocks(blocks: Array, size: int) -> Array:
    """Inverts `to_blocks`, but keeps its padding."""
    n, height, width, _ = blocks.shape
    rows = blocks.reshape(n, height, width, size, -1).swapaxes(2, 3)
    return rows.reshape(n, height * size, width * size, -1)


def convolve(x: Array, kernel: Array, *_: object, **__: object) -> Array:
    """Convolves N×H×W×C with a 2×2×C×F kernel, unpadded.

    An accelerator gets its own convolution, such as cuDNN's. In a loop, a CPU's takes ten times as long.
    """
    if not on_cpu():
        return jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
    if kernel.shape[3] < kernel.shape[2]:  # Shifting the products then moves less memory than the inputs.
        y = x.reshape(-1, x.shape[-1]) @ kernel.transpose(2, 0, 1, 3).reshape(x.shape[-1], -1)
        y = y.reshape(*x.shape[:-1], 4, -1)
        return y[:, :-1, :-1, 0] + y[:, :-1, 1:, 1] + y[:, 1:, :-1, 2] + y[:, 1:, 1:, 3]
    windows = jnp.concatenate([x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]], axis=-1)
    rows = windows.reshape(-1, windows.shape[-1])
    return (rows @ kernel.reshape(windows.shape[-1], -1)).reshape(*windows.shape[:-1], -1)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """Equals `jax.nn.softplus` to within 1e-7. That one uses log1p, which is not vectorised on a CPU."""
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * (0.5 + 0.5 * jnp.tanh(0.5 * x)))
