"""Multimodal Factorization Model (Tsai et al., 2019)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mrlns_jax.backbones.base import Codes, Forward, Prediction, mean_error
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.baselines.mfn import Memory, attended_cells, recurrent_states, summary
from mrlns_jax.frames import squared_error, word_aligned
from mrlns_jax.layers import Keys, dense, mlp
from mrlns_jax.losses import Task
from mrlns_jax.recipe import Recipe
from mrlns_jax.recurrent import final_state, lstm

# For text, audio and vision: the width of z, the width and dropout of its factor, and its error's weight.
_GENERATORS = ((64, 32, 0.5, 0.5), (80, 16, 0.7, 0.01), (80, 64, 0.5, 0.5))


def mean_discrepancy(a: Array, b: Array) -> Array:
    """MMD = mean K(a, a) + mean K(b, b) − 2·mean K(a, b) for two B×d arrays; K = exp(−‖x − y‖²/d²)."""

    def kernel(x: Array, y: Array) -> Array:
        return jnp.exp(-jnp.sum((x[:, None] - y) ** 2, axis=-1) / x.shape[1] ** 2).mean()

    return kernel(a, a) + kernel(b, b) - 2 * kernel(a, b)


def _factor(z: Array, width: int, rate: float) -> Array:
    return nn.relu(mlp(z, width, rate, width))


def _generated(start: Array, steps: int, width: int) -> Array:
    """Frames from an LSTM that reads `start`, and after that its own hidden state."""
    cell = lstm(start.shape[1], start.shape[1])

    def step(carried: Any, _: None) -> tuple[Any, Array]:
        state = cell.step(carried[0], cell.input(carried[1]))
        return (state, state[0]), state[0]

    return dense(jax.lax.scan(step, (cell.zeros(len(start)), start), length=steps)[1].swapaxes(0, 1), width)


class MFM(Baseline):
    recipe = Recipe(batch_size=64, learning_rate=1e-3, patience=8, weight_decay=0.001)
    needs_alignment = True

    def predict(self, codes: Codes, outputs: int, training: bool) -> Prediction:
        inputs = word_aligned(codes.extra)
        states, sizes = recurrent_states(inputs, (128, 32, 128)), Memory(64, (64, 0), (32, 0), (64, 0.5))
        z = dense(summary(states, attended_cells(states, 32, 0.7, inputs[0].mask), inputs[0].mask, sizes), 80)
        factor = _factor(z, 64, 0.5)
        return Prediction(mlp(factor, 64, 0, outputs), (inputs, z, factor))

    def loss(self, forward: Forward, labels: Array, task: Task) -> dict[str, Array]:
        """MAE + 0.5·MSE_text + 0.01·MSE_audio + 0.5·MSE_vision + 100·Σ_z MMD(z, ε), with ε ~ N(0, I)."""
        outputs, (inputs, joint, factor) = forward.prediction
        latents, errors = [joint], []
        for x, (width, hidden, rate, weight) in zip(inputs, _GENERATORS, strict=True):
            latents.append(dense(final_state(x, width), width))
            start = jnp.concatenate([factor, _factor(latents[-1], hidden, rate)], axis=-1)
            errors.append(
                weight * squared_error(_generated(start, *x.values.shape[1:]), jax.lax.stop_gradient(x))
            )
        keys = Keys()(len(latents))
        priors = [
            mean_discrepancy(z, jax.random.normal(k, z.shape)) for z, k in zip(latents, keys, strict=True)
        ]
        return {
            "output": mean_error(outputs, labels, task),
            "reconstruction": jnp.stack(errors).sum(),
            "prior": 100 * jnp.stack(priors).sum(),
        }
