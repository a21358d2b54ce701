"""The layers of the sentiment models, with the initial weights that their PyTorch releases have.

Call these inside a compact Flax module. `affine` and `lstm` return plain arrays with methods, which may go
into a `lax.scan` or on to another module.
"""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mrlns_jax.frames import Frames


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

    def __call__(self, x: Array) -> Array:
        y = x.reshape(-1, x.shape[-1]) @ self.kernel
        return (y if self.bias is None else y + self.bias).reshape(*x.shape[:-1], -1)


def affine(inputs: int, outputs: int, bias: bool = True) -> Affine:
    bound = inputs**-0.5
    return Affine(Uniform()((inputs, outputs), bound), Uniform()((outputs,), bound) if bias else None)


def dense(x: Array, width: int) -> Array:
    return affine(x.shape[-1], width)(x)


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


def mlp(x: Array, hidden: int, rate: float, outputs: int) -> Array:
    return dense(dropout(nn.relu(dense(x, hidden)), rate), outputs)


def safe_norm(x: Array, floor: float = 1e-12) -> Array:
    """√(Σx² + floor) over the last axis, whose gradient is finite at zero."""
    return jnp.sqrt(jnp.sum(x**2, axis=-1) + floor)


def cosine(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=-1) / (safe_norm(a) * safe_norm(b))


class States(NamedTuple):
    """An LSTM's hidden and cell states, B×T×H. They stand still on padding."""

    hidden: Array
    cell: Array


class LSTM(NamedTuple):
    input: Affine
    recurrent: Array

    def zeros(self, count: int) -> tuple[Array, Array]:
        return (jnp.zeros((count, len(self.recurrent))),) * 2

    def step(self, state: tuple[Array, Array], projected: Array) -> tuple[Array, Array]:
        """The next hidden and cell state, for a frame that has been through `input`."""
        entry, forget, new, leave = jnp.split(projected + state[0] @ self.recurrent, 4, axis=-1)
        cell = nn.sigmoid(forget) * state[1] + nn.sigmoid(entry) * jnp.tanh(new)
        return nn.sigmoid(leave) * jnp.tanh(cell), cell

    def __call__(self, x: Frames, reverse: bool = False) -> States:
        def advance(old: Any, frame: tuple[Array, Array]) -> tuple[Any, Any]:
            new = tuple(jnp.where(frame[1], a, b) for a, b in zip(self.step(old, frame[0]), old, strict=True))
            return new, new

        frames = self.input(x.values.swapaxes(0, 1)), x.mask.swapaxes(0, 1)
        states = jax.lax.scan(advance, self.zeros(len(x.values)), frames, reverse=reverse)[1]
        return States(*(state.swapaxes(0, 1) for state in states))


def lstm(inputs: int, hidden: int) -> LSTM:
    shapes = (inputs, 4 * hidden), (4 * hidden,), (hidden, 4 * hidden)
    kernel, bias, recurrent = (Uniform()(shape, 1 / math.sqrt(hidden)) for shape in shapes)
    return LSTM(Affine(kernel, bias), recurrent)


def final_state(x: Frames, hidden: int) -> Array:
    """A new LSTM's hidden state after each sequence's last real frame, B×H."""
    return lstm(x.values.shape[-1], hidden)(x).hidden[:, -1]
