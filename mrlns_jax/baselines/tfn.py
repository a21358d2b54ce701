"""Tensor Fusion Network (Zadeh et al., 2017)."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from mrlns_jax.backbones.base import Codes
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.frames import Frames, pooled
from mrlns_jax.layers import batch_norm, dense, dropout
from mrlns_jax.recipe import Recipe
from mrlns_jax.recurrent import final_state


def encodings(inputs: Sequence[Frames], widths: tuple[int, int, int], training: bool) -> list[Array]:
    """A vector for each of text, audio and vision, with a 1 before it."""
    vectors = [dense(final_state(inputs[0], 128), widths[0])]
    for frames, width in zip(inputs[1:], widths[1:], strict=True):
        x = dropout(batch_norm(pooled(frames), training), 0.3)
        for _ in range(3):
            x = nn.relu(dense(x, width))
        vectors.append(x)
    return [jnp.pad(x, ((0, 0), (1, 0)), constant_values=1) for x in vectors]


class TFN(Baseline):
    """Its output lies within ±3."""

    recipe = Recipe(batch_size=32, learning_rate=1e-3, patience=8)

    def predict(self, codes: Codes, outputs: int, training: bool) -> Array:
        text, audio, vision = encodings(codes.extra, (32, 32, 128), training)
        product = text[:, :, None, None] * audio[:, None, :, None] * vision[:, None, None, :]
        x = dropout(product.reshape(len(text), -1), 0.5)
        for _ in range(2):
            x = nn.relu(dense(x, 64))
        return 6 * nn.sigmoid(dense(x, outputs)) - 3
