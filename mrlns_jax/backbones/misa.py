"""MISA (Hazarika, Zimmermann and Poria, 2020), with the settings of the MMSA toolkit."""

import itertools
import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mrlns_jax.attention import attend
from mrlns_jax.backbones.base import Backbone, Codes, Forward, mean_error
from mrlns_jax.frames import Frames, Modality, as_frames, pooled
from mrlns_jax.layers import Keys, Uniform, dense, dropout, layer_norm, mlp, safe_norm
from mrlns_jax.losses import Task
from mrlns_jax.recipe import Recipe
from mrlns_jax.recurrent import lstm

_WIDTH = 128


def difference_loss(a: Array, b: Array) -> Array:
    """Diff of two B×d codes: mean((AᵀB)²), once columns are centred and rows divided by their norms."""

    def unit(x: Array) -> Array:
        x = x - x.mean(axis=0)
        return x / (jnp.linalg.norm(jax.lax.stop_gradient(x), axis=1, keepdims=True) + 1e-6)

    return jnp.mean((unit(a).T @ unit(b)) ** 2)


def moment_discrepancy(a: Array, b: Array) -> Array:
    """Sim of two B×d codes: ‖μ_A − μ_B‖₂ + Σ_k ‖m_k(A) − m_k(B)‖₂ over the central moments k = 2…5."""

    def moments(x: Array) -> Array:
        return jnp.stack([x.mean(axis=0), *(((x - x.mean(axis=0)) ** k).mean(axis=0) for k in range(2, 6))])

    return safe_norm(moments(a) - moments(b), 1e-24).sum()


def _recurrent_summary(x: Frames) -> Array:
    """The final states of two stacked bidirectional LSTMs."""
    width, finals = x.values.shape[-1], []
    for first in (True, False):
        ahead, back = (lstm(x.values.shape[-1], width)(x, reverse).hidden for reverse in (False, True))
        finals += [ahead[:, -1], back[:, 0]]
        if first:
            x = Frames(layer_norm(jnp.concatenate([ahead, back], axis=-1)), x.lengths)
    return jnp.concatenate(finals, axis=-1)


def _encoder_layer(x: Array) -> Array:
    projected = x @ Uniform()((_WIDTH, 3 * _WIDTH), math.sqrt(6 / (4 * _WIDTH)))
    query, key, value = jnp.split(projected + Uniform()((3 * _WIDTH,), 0), 3, axis=-1)
    x = layer_norm(x + dropout(dense(attend(query, key, value, 2, None, 0.1, Keys()()), _WIDTH), 0.1))
    return layer_norm(x + dropout(mlp(x, 2048, 0.1, _WIDTH), 0.1))


class MISA(Backbone):
    """The first modality is averaged over time, as text is. The others pass LSTMs."""

    recipe = Recipe(batch_size=16, learning_rate=1e-4, patience=8, accumulate=2, clip=0.8)

    def extract(self, inputs: Sequence[Modality], training: bool) -> Codes:
        summaries = [pooled(inputs[0]), *(_recurrent_summary(as_frames(x)) for x in inputs[1:])]
        vectors = jnp.stack([layer_norm(nn.relu(dense(x, _WIDTH))) for x in summaries])
        private = jnp.stack([dense(x, _WIDTH) for x in vectors])
        return Codes(nn.sigmoid(dense(vectors, _WIDTH)), nn.sigmoid(private), vectors)

    def predict(self, codes: Codes, outputs: int, training: bool) -> Array:
        mixed = _encoder_layer(jnp.stack([*codes.specific, *codes.invariant], axis=1))
        return mlp(mixed.reshape(len(mixed), -1), 3 * _WIDTH, 0.2, outputs)

    def loss(self, forward: Forward, labels: Array, task: Task) -> dict[str, Array]:
        """MSE (or cross-entropy) + 0.1·Diff + 0.3·Sim + Rec."""
        (shared, private, vectors), outputs = forward.codes, forward.prediction.outputs
        apart = [*zip(private, shared, strict=True), *itertools.combinations(private, 2)]
        alike = [moment_discrepancy(a, b) for a, b in itertools.combinations(shared, 2)]
        decoded = jnp.stack([dense(x, _WIDTH) for x in shared + private])
        regression = task == "regression"
        return {
            "output": jnp.mean((outputs[:, 0] - labels) ** 2)
            if regression
            else mean_error(outputs, labels, task),
            "difference": 0.1 * jnp.stack([difference_loss(a, b) for a, b in apart]).sum(),
            "similarity": 0.3 * jnp.array(alike).sum() / max(len(alike), 1),
            "reconstruction": jnp.mean((decoded - vectors) ** 2),
        }
