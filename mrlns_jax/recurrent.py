"""The LSTM of the sentiment models. Call `lstm` inside a compact Flax module."""

import functools
import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mrlns_jax.frames import Frames
from mrlns_jax.layers import Affine, Uniform
from mrlns_jax.skipping import kernel_gradient, product

_Pair = tuple[Array, Array]  # a hidden and a cell state


class States(NamedTuple):
    """An LSTM's hidden and cell states, B×T×H. They stand still on padding."""

    hidden: Array
    cell: Array


def _gated(gates: Array, cell: Array) -> _Pair:
    entry, forget, new, leave = jnp.split(gates, 4, axis=-1)
    cell = nn.sigmoid(forget) * cell + nn.sigmoid(entry) * jnp.tanh(new)
    return nn.sigmoid(leave) * jnp.tanh(cell), cell


def _scan(reverse: bool, projected: Array, recurrent: Array, real: Array) -> _Pair:
    """Time is the first axis."""

    def advance(old: Any, frame: _Pair) -> tuple[Any, Any]:
        new = _gated(frame[0] + product(old[0], recurrent, frame[1]), old[1])
        return (tuple(jnp.where(frame[1], a, b) for a, b in zip(new, old, strict=True)),) * 2

    start = (jnp.zeros((projected.shape[1], len(recurrent))),) * 2
    return jax.lax.scan(advance, start, (projected, real), reverse=reverse)[1]


def _forward(reverse: bool, projected: Array, recurrent: Array, real: Array) -> tuple[_Pair, Any]:
    states, pull = jax.vjp(functools.partial(_scan, reverse, recurrent=recurrent, real=real), projected)
    return states, (pull, states[0], real)


def _backward(reverse: bool, saved: Any, gradient: _Pair) -> tuple[Array, Array, None]:
    """The recurrent weights' gradient is one product over all steps, which is far quicker than one a step."""
    pull, hidden, real = saved
    (gates,), start = pull(gradient), jnp.zeros_like(hidden[:1])
    before = jnp.concatenate([hidden[1:], start] if reverse else [start, hidden[:-1]])
    return gates, kernel_gradient(*(x.reshape(real.size, -1) for x in (before, gates, real))), None


_states = jax.custom_vjp(_scan, nondiff_argnums=(0,))
_states.defvjp(_forward, _backward)


class LSTM(NamedTuple):
    input: Affine
    recurrent: Array

    def zeros(self, count: int) -> _Pair:
        return (jnp.zeros((count, len(self.recurrent))),) * 2

    def step(self, state: _Pair, projected: Array) -> _Pair:
        """The next state, for a frame that has been through `input`."""
        return _gated(projected + state[0] @ self.recurrent, state[1])

    def __call__(self, x: Frames, reverse: bool = False) -> States:
        real = x.mask.swapaxes(0, 1)
        states = _states(reverse, self.input(x.values.swapaxes(0, 1), real), self.recurrent, real)
        return States(*(state.swapaxes(0, 1) for state in states))


def lstm(inputs: int, hidden: int) -> LSTM:
    shapes = (inputs, 4 * hidden), (4 * hidden,), (hidden, 4 * hidden)
    kernel, bias, recurrent = (Uniform()(shape, 1 / math.sqrt(hidden)) for shape in shapes)
    return LSTM(Affine(kernel, bias), recurrent)


def final_state(x: Frames, hidden: int) -> Array:
    """A new LSTM's hidden state after each sequence's last real frame, B×H."""
    return lstm(x.values.shape[-1], hidden)(x).hidden[:, -1]
