"""Multimodal Transformer (Tsai et al., 2019): each modality attends to the other two."""

import functools
from collections.abc import Sequence
from itertools import permutations

import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames
from fit_jax.nn.layers import dropout
from mrlns_jax.backbones.dmd import convolved
from mrlns_jax.backbones.transformer import Job, transformers
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.networks.layers import Linear, LinearMLP
from mrlns_jax.networks.modalities import NAMES
from mrlns_jax.training.recipe import Recipe

_WIDTH, _HEADS, _KERNEL = 50, 10, 5
_INPUT_DROPOUT = (0.5, 0.0, 0.0)  # of text, audio and vision
_ATTENTION_DROPOUT = (0.3, 0.2, 0.0)  # by the modality that gives the keys
_MEMORY_DROPOUT, _EMBEDDING_DROPOUT, _OUTPUT_DROPOUT = 0.3, 0.2, 0.5


def _projected(name: str, x: Frames, rate: float) -> Frames:
    """Convolves a sequence over time, or projects a single frame.

    A sequence is framed by zeros, so that each frame meets every tap and the last step sees zeros alone. That
    step gathers the whole clip through attention, as it does in a file that is padded on the right.
    """
    values, lengths, size = dropout(jnp.where(x.mask, x.values, 0), rate), x.lengths, 1
    if values.shape[1] > 1:
        size, margins = _KERNEL, (_KERNEL - 1, _KERNEL)
        values, lengths = jnp.pad(values, ((0, 0), margins, (0, 0))), lengths + sum(margins)
    linear = Linear(_WIDTH, use_bias=False, name=f"{name}_convolution")
    return convolved(Frames(values, lengths), linear.weights(values.shape[-1], size).kernel)


class MulT(Baseline):
    """The Multimodal Transformer of Tsai et al. (2019), for modalities that need not be aligned.

    Six crossmodal transformers let each modality attend to the other two. For each modality, a self-attention
    transformer reads the two results, and a residual MLP predicts from the three last steps.

    A prediction does not depend on how far a clip is padded. A modality with one vector per clip stays one
    frame, so attention to it only adds a projection of that vector. The model has two million weights, and
    over-fits small data.
    """

    recipe = Recipe(batch_size=16, learning_rate=2e-3, patience=8, accumulate=8, clip=0.6, plateau=6)

    def predict(self, inputs: Sequence[Frames], outputs: int, training: bool) -> Array:
        values, lengths = zip(*map(_projected, NAMES, inputs, _INPUT_DROPOUT), strict=True)
        run = functools.partial(transformers, heads=_HEADS, embedding_dropout=_EMBEDDING_DROPOUT)
        jobs = [
            Job(values[m], values[n], _ATTENTION_DROPOUT[n], (lengths[m], lengths[n]))
            for m, n in permutations(range(3), 2)
        ]
        crossed = run("crossmodal", jobs)
        jobs = [
            Job(jnp.dstack(crossed[2 * m : 2 * m + 2]), None, _MEMORY_DROPOUT, (lengths[m], lengths[m]))
            for m in range(3)
        ]
        fused = jnp.hstack(run("memories", jobs))
        width = fused.shape[-1]
        residual = LinearMLP((width,), width, _OUTPUT_DROPOUT, name="residual")(fused)
        return Linear(outputs, name="head")(fused + residual)
