"""Graph Memory Fusion Network (Zadeh et al., 2018): MFN with a dynamic fusion graph for its attention."""

import itertools
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from mrlns_jax.backbones.base import Codes
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.baselines.mfn import Memory, previous, recurrent_states, summary
from mrlns_jax.frames import word_aligned
from mrlns_jax.layers import dense, mlp
from mrlns_jax.recipe import Recipe

_EDGES = 3 * 2 + 6 + 7


def _fused(unimodal: list[Array], mask: Array) -> Array:
    """The output vertex. Its parents are the unimodal, the bimodal and the trimodal vertices."""

    def layers(parts: Sequence[Array]) -> Array:
        return dense(dense(jnp.concatenate(parts, axis=-1), 100, mask), 64)

    efficacies = iter(jnp.split(nn.sigmoid(dense(layers(unimodal), _EDGES)), _EDGES, axis=-1))

    def vertex(parents: Sequence[Array]) -> Array:
        return layers([parent * next(efficacies) for parent in parents])

    lower = unimodal + [vertex(pair) for pair in itertools.combinations(unimodal, 2)]
    return vertex([*lower, vertex(lower)])


class GraphMFN(Baseline):
    recipe = Recipe(batch_size=32, learning_rate=2e-3, patience=8, weight_decay=0.005)
    needs_alignment = True

    def predict(self, codes: Codes, outputs: int, training: bool) -> Array:
        inputs = word_aligned(codes.extra)
        states, sizes = recurrent_states(inputs, (256, 32, 256)), Memory(300, (32, 0), (128, 0.5), (64, 0.5))
        mask = inputs[0].mask
        unimodal = [
            nn.relu(dense(jnp.concatenate([previous(h), h], axis=-1), h.shape[-1], mask)) for h, _ in states
        ]
        return mlp(summary(states, _fused(unimodal, mask), mask, sizes), 256, 0, outputs)
