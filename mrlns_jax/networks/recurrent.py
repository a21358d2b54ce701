"""The LSTM of the sentiment models. Call `lstm` inside a compact Flax module."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames
from fit_jax.nn.attention import Affine
from fit_jax.nn.kernels import kernel_gradient, product
from mrlns_jax.networks.layers import Linear

_Pair = tuple[Array, Array]  # a hidden and a cell state


class States(NamedTuple):
    """An LSTM's hidden and cell states, B×T×H. They stand still on padding."""

    hidden: Array
    cell: Array


def _gated(gates: Array, cell: Array) -> _Pair:
    input_gate, forget_gate, cell_gate, output_gate = jnp.split(gates, 4, axis=-1)
    cell = nn.sigmoid(forget_gate) * cell + nn.sigmoid(input_gate) * jnp.tanh(cell_gate)
    return nn.sigmoid(output_gate) * jnp.tanh(cell), cell


def _scan(reverse: bool, projected: Array, recurrent: Array, real: Array) -> _Pair:
    """Time is the first axis."""

    def advance(old: Any, frame: _Pair) -> tuple[Any, Any]:
        new = _gated(frame[0] + product(old[0], recurrent, frame[1]), old[1])
        return (tuple(jnp.where(frame[1], a, b) for a, b in zip(new, old, strict=True)),) * 2

    start = (jnp.zeros((projected.shape[1], len(recurrent)), projected.dtype),) * 2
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

    def step(self, state: _Pair, projected: Array) -> _Pair:
        """Returns the next state, for a frame that has been through `input`."""
        return _gated(projected + state[0] @ self.recurrent, state[1])

    def __call__(self, x: Frames, reverse: bool = False) -> States:
        real = x.mask.swapaxes(0, 1)
        states = _states(reverse, self.input(x.values.swapaxes(0, 1), real), self.recurrent, real)
        return States(*(state.swapaxes(0, 1) for state in states))


def lstm(name: str, inputs: int, hidden: int) -> LSTM:
    recurrent = Linear(4 * hidden, use_bias=False, name=f"{name}_recurrent").weights(hidden).kernel
    return LSTM(Linear(4 * hidden, bound=hidden**-0.5, name=f"{name}_input").weights(inputs), recurrent)


def bidirectional(name: str, inputs: int, hidden: int) -> Callable[[Frames], tuple[Array, Array]]:
    """Makes two LSTMs, as a function from frames to the forward and the backward hidden states."""
    forward, backward = (lstm(f"{name}_{way}", inputs, hidden) for way in ("forward", "backward"))
    return lambda x: (forward(x).hidden, backward(x, reverse=True).hidden)


def final_state(name: str, x: Frames, hidden: int) -> Array:
    """Returns a new LSTM's hidden state after each sequence's last real frame, B×H."""
    return lstm(name, x.values.shape[-1], hidden)(x).hidden[:, -1]
