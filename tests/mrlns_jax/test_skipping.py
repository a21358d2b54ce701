"""The products and the LSTM that skip padding, against plain ones under JAX's own differentiation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fit_jax.nn import kernels
from mrlns_jax import Frames
from mrlns_jax.networks.layers import Affine
from mrlns_jax.networks.recurrent import LSTM

RNG = np.random.default_rng(0)


def draw(*shape):
    return RNG.normal(0, 0.5, shape).astype("f4")


def assert_same(ours, plain, *arguments):
    found, expected = (jax.jit(jax.value_and_grad(f))(arguments) for f in (ours, plain))
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.fixture(autouse=True)
def always_skip(monkeypatch):
    monkeypatch.setattr(kernels, "_tiling_helps", lambda *_: True)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_product_has_the_plain_value_and_gradients_on_real_rows(share):
    real = RNG.random((75, 1)) < share
    assert_same(
        lambda a: jnp.sum(real * jnp.sin(kernels.product(*a, jnp.asarray(real)))),
        lambda a: jnp.sum(real * jnp.sin(a[0] @ a[1])),
        *(draw(75, 6), draw(6, 5)),
    )


@pytest.mark.parametrize("reverse", [False, True])
def test_an_lstm_has_the_value_and_gradients_of_a_loop_over_real_frames(reverse):
    lengths = RNG.integers(1, 5, 20)

    def ours(arguments):
        x, kernel, bias, recurrent = arguments
        states = LSTM(Affine(kernel, bias), recurrent)(Frames(x, jnp.asarray(lengths)), reverse)
        return jnp.sum(jnp.sin(states.hidden) + states.cell**2)

    def plain(arguments):
        x, kernel, bias, recurrent = arguments
        hidden, cell, total = jnp.zeros((20, 2)), jnp.zeros((20, 2)), 0
        for time in range(4)[:: -1 if reverse else 1]:
            input_gate, forget, cell_gate, output_gate = jnp.split(
                x[:, time] @ kernel + bias + hidden @ recurrent, 4, axis=1
            )
            real = (time < lengths)[:, None]
            cell = jnp.where(
                real, jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(cell_gate), cell
            )
            hidden = jnp.where(real, jax.nn.sigmoid(output_gate) * jnp.tanh(cell), hidden)
            total += jnp.sum(jnp.sin(hidden) + cell**2)
        return total

    assert_same(ours, plain, draw(20, 4, 3), draw(3, 8), draw(8), draw(2, 8))
