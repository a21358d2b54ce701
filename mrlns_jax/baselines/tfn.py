"""Tensor Fusion Network (Zadeh et al., 2017): an MLP on the outer product of the modalities' encodings."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames, pooled
from fit_jax.nn.layers import dropout
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.networks.layers import BatchNorm, Linear, LinearMLP
from mrlns_jax.networks.modalities import NAMES
from mrlns_jax.networks.recurrent import final_state
from mrlns_jax.training.recipe import Recipe


def encodings(inputs: Sequence[Frames], widths: tuple[int, int, int], training: bool) -> list[Array]:
    """Returns a vector for each of text, audio and vision, with a 1 before it."""
    vectors = [Linear(widths[0], name="text")(final_state("text_lstm", inputs[0], 128))]
    for name, frames, width in zip(NAMES[1:], inputs[1:], widths[1:], strict=True):
        x = dropout(BatchNorm(not training, name=f"{name}_norm")(pooled(frames)), 0.3)
        vectors.append(nn.relu(LinearMLP((width, width), width, name=name)(x)))
    return [jnp.pad(x, ((0, 0), (1, 0)), constant_values=1) for x in vectors]


class TFN(Baseline):
    """The Tensor Fusion Network of Zadeh et al. (2017).

    An LSTM encodes the text, and MLPs encode the means of audio and vision. An MLP predicts from the outer
    product of the three encodings.

    The order of audio and vision frames is lost. A sigmoid keeps every output within ±3, logits included.
    """

    recipe = Recipe(batch_size=32, learning_rate=1e-3, patience=8)

    def predict(self, inputs: Sequence[Frames], outputs: int, training: bool) -> Array:
        text, audio, vision = encodings(inputs, (32, 32, 128), training)
        product = text[:, :, None, None] * audio[:, None, :, None] * vision[:, None, None, :]
        x = dropout(product.reshape(len(text), -1), 0.5)
        return 6 * nn.sigmoid(LinearMLP((64, 64), outputs, name="head")(x)) - 3
