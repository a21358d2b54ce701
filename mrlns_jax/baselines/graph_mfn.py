"""Graph Memory Fusion Network (Zadeh et al., 2018): MFN with a dynamic fusion graph for its attention."""

import itertools
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.baselines.mfn import Memory, previous, recurrent_states, summary
from mrlns_jax.networks.layers import Linear, LinearMLP
from mrlns_jax.networks.modalities import NAMES, word_aligned
from mrlns_jax.training.recipe import Recipe

_EDGES = 3 * 2 + 6 + 7


def _fused(unimodal: list[Array], mask: Array) -> Array:
    """Returns the output vertex. Its parents are the unimodal, the bimodal and the trimodal vertices."""

    def layers(name: str, parts: Sequence[Array]) -> Array:
        return Linear(64, name=f"{name}_output")(Linear(100, name=f"{name}_hidden")(jnp.dstack(parts), mask))

    scores = Linear(_EDGES, name="efficacies")(layers("edges", unimodal))
    efficacies = iter(jnp.split(nn.sigmoid(scores), _EDGES, axis=-1))

    def vertex(name: str, parents: Sequence[Array]) -> Array:
        return layers(name, [parent * next(efficacies) for parent in parents])

    pairs = itertools.combinations(range(3), 2)
    lower = unimodal + [vertex(f"{NAMES[m]}_{NAMES[n]}", [unimodal[m], unimodal[n]]) for m, n in pairs]
    return vertex("top", [*lower, vertex("trimodal", lower)])


class GraphMFN(Baseline):
    """The Graph Memory Fusion Network of Zadeh et al. (2018).

    It is MFN with a dynamic fusion graph in place of attention. The graph has a vertex for each set of
    modalities, and at each word it weights its edges by learned efficacies between 0 and 1.

    It is designed for word-aligned data. Other audio and vision are resampled to one frame for each word.
    """

    recipe = Recipe(batch_size=32, learning_rate=2e-3, patience=8, weight_decay=0.005)
    needs_alignment = True

    def predict(self, inputs: Sequence[Frames], outputs: int, training: bool) -> Array:
        inputs = word_aligned(inputs)
        states, sizes = recurrent_states(inputs, (256, 32, 256)), Memory(300, (32, 0), (128, 0.5), (64, 0.5))
        mask = inputs[0].mask
        unimodal = [
            nn.relu(Linear(h.shape[-1], name=name)(jnp.dstack([previous(h), h]), mask))
            for name, (h, _) in zip(NAMES, states, strict=True)
        ]
        return LinearMLP((256,), outputs, name="head")(summary(states, _fused(unimodal, mask), mask, sizes))
