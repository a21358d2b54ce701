"""Low-rank Multimodal Fusion (Liu et al., 2018): TFN with its fusion tensor factorised."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.baselines.tfn import encodings
from mrlns_jax.training.recipe import Recipe

_RANK = 3


class LowRankFusion(nn.Module):
    """Computes ŷ = b + Σ_r a_r Π_m ⟨F_mr, h_m⟩."""

    outputs: int

    @nn.compact
    def __call__(self, vectors: Sequence[Array]) -> Array:
        def xavier(name: str, *shape: int) -> Array:
            return self.param(name, nn.initializers.normal(math.sqrt(2 / sum(shape[:2]))), shape)

        product = math.prod(
            jnp.einsum("bd,drk->bkr", x, xavier(f"factor_{m}", x.shape[1], _RANK, self.outputs))
            for m, x in enumerate(vectors)
        )
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,))
        return (product @ xavier("weights", _RANK, 1))[..., 0] + bias


class LMF(Baseline):
    """Low-rank Multimodal Fusion, by Liu et al. (2018).

    It has TFN's encoders, and predicts with a rank-3 factorisation of the weights on their outer product.

    The order of audio and vision frames is lost. The prediction is a product over the modalities, so one that
    over-fits the training labels can keep the others from being learned.
    """

    recipe = Recipe(batch_size=64, learning_rate=1e-3, patience=8, weight_decay=0.005)

    def predict(self, inputs: Sequence[Frames], outputs: int, training: bool) -> Array:
        return LowRankFusion(outputs, name="fusion")(encodings(inputs, (64, 16, 128), training))
