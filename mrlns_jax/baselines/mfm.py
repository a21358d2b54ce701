"""Multimodal Factorization Model (Tsai et al., 2019): MFN with factors that also generate the inputs."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames
from fit_jax.nn.functions import mean_discrepancy
from fit_jax.nn.layers import Keys
from mrlns_jax.backbones.base import Prediction, mean_error
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.baselines.mfn import Memory, attended_cells, recurrent_states, summary
from mrlns_jax.losses import Task
from mrlns_jax.networks.layers import Linear, LinearMLP
from mrlns_jax.networks.modalities import NAMES, squared_error, word_aligned
from mrlns_jax.networks.recurrent import final_state, lstm
from mrlns_jax.training.recipe import Recipe

# For text, audio and vision: the width of z, the width and dropout of its factor, and its error's weight.
_GENERATORS = ((64, 32, 0.5, 0.5), (80, 16, 0.7, 0.01), (80, 64, 0.5, 0.5))


def _factor(name: str, z: Array, width: int, rate: float) -> Array:
    return nn.relu(LinearMLP((width,), width, rate, name=f"{name}_factor")(z))


def _generated(name: str, start: Array, steps: int, width: int) -> Array:
    """Generates frames with an LSTM that reads `start`, and after that its own hidden state."""
    cell, zeros = lstm(f"{name}_decoder", start.shape[1], start.shape[1]), jnp.zeros_like(start)

    def step(carried: Any, _: None) -> tuple[Any, Array]:
        state = cell.step(carried[0], cell.input(carried[1]))
        return (state, state[0]), state[0]

    states = jax.lax.scan(step, ((zeros, zeros), start), length=steps)[1]
    return Linear(width, name=f"{name}_frames")(states.swapaxes(0, 1))


class MFM(Baseline):
    """The Multimodal Factorization Model of Tsai et al. (2019).

    An MFN gives a discriminative factor, from which an MLP predicts. In training, that factor and a
    generative factor of each modality must also reconstruct the modality's frames.

    It is designed for word-aligned data. Other audio and vision are resampled to one frame for each word. A
    saved model has no generative part.
    """

    recipe = Recipe(batch_size=64, learning_rate=1e-3, patience=8, weight_decay=0.001)
    needs_alignment = True

    def predict(self, inputs: Sequence[Frames], outputs: int, training: bool) -> Prediction:
        inputs = word_aligned(inputs)
        states, sizes = recurrent_states(inputs, (128, 32, 128)), Memory(64, (64, 0), (32, 0), (64, 0.5))
        final = summary(states, attended_cells(states, 32, 0.7, inputs[0].mask), inputs[0].mask, sizes)
        z = Linear(80, name="joint_latent")(final)
        factor = _factor("joint", z, 64, 0.5)
        return Prediction(LinearMLP((64,), outputs, name="head")(factor), (inputs, z, factor))

    def loss(self, prediction: Prediction, labels: Array, task: Task) -> dict[str, Array]:
        """MAE + 0.5·MSE_text + 0.01·MSE_audio + 0.5·MSE_vision + 100·Σ_z MMD(z, ε), with ε ~ N(0, I)."""
        outputs, (inputs, joint, factor) = prediction
        latents, errors = [joint], []
        for name, x, (width, hidden, rate, weight) in zip(NAMES, inputs, _GENERATORS, strict=True):
            latents.append(Linear(width, name=f"{name}_latent")(final_state(f"{name}_encoder", x, width)))
            start = jnp.hstack([factor, _factor(name, latents[-1], hidden, rate)])
            generated = _generated(name, start, *x.values.shape[1:])
            errors.append(weight * squared_error(generated, jax.lax.stop_gradient(x)))
        keys = Keys()(len(latents))
        priors = [mean_discrepancy(z, jax.random.normal(keys[i], z.shape)) for i, z in enumerate(latents)]
        terms = {"reconstruction": jnp.stack(errors).sum(), "prior": 100 * jnp.stack(priors).sum()}
        return {"output": mean_error(outputs, labels, task), **terms}
