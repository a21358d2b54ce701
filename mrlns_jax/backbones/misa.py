"""The MISA backbone, with the settings of the MMSA toolkit."""

import itertools
import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames, Modality, as_frames, pooled
from fit_jax.nn.attention import attend
from fit_jax.nn.layers import Keys, dropout
from mrlns_jax.backbones.base import Backbone, Codes, Forward, mean_error
from mrlns_jax.losses import Task
from mrlns_jax.networks.layers import LayerNorm, Linear, LinearMLP, safe_norm
from mrlns_jax.networks.recurrent import bidirectional
from mrlns_jax.training.recipe import Recipe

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


def _recurrent_summary(name: str, x: Frames) -> Array:
    """Returns the final states of two stacked bidirectional LSTMs."""
    width = x.values.shape[-1]
    lower = bidirectional(f"{name}_lower", width, width)(x)
    between = Frames(LayerNorm(name=f"{name}_norm")(jnp.dstack(lower)), x.lengths)
    upper = bidirectional(f"{name}_upper", 2 * width, width)(between)
    return jnp.hstack([lower[0][:, -1], lower[1][:, 0], upper[0][:, -1], upper[1][:, 0]])


def _encoder_layer(x: Array) -> Array:
    projection = Linear(3 * _WIDTH, bound=math.sqrt(6 / (4 * _WIDTH)), zero_bias=True, name="query_key_value")
    query, key, value = jnp.split(projection(x), 3, axis=-1)
    mixed = Linear(_WIDTH, name="attention_output")(attend(query, key, value, 2, None, 0.1, Keys()()))
    x = LayerNorm(name="attention_norm")(x + dropout(mixed, 0.1))
    expanded = LinearMLP((2048,), _WIDTH, 0.1, name="feed_forward")(x)
    return LayerNorm(name="feed_forward_norm")(x + dropout(expanded, 0.1))


class MISA(Backbone):
    """Modality-Invariant and -Specific Representations (Hazarika, Zimmermann and Poria, 2020).

    The first modality is averaged over time, as text is. The others pass LSTMs.
    """

    recipe = Recipe(batch_size=16, learning_rate=1e-4, patience=8, accumulate=2, clip=0.8)

    def extract(self, inputs: Sequence[Modality], training: bool) -> Codes:
        vectors = []
        for m, x in enumerate(inputs):
            summary = _recurrent_summary(f"lstm_{m}", as_frames(x)) if m else pooled(x)
            projected = nn.relu(Linear(_WIDTH, name=f"projection_{m}")(summary))
            vectors.append(LayerNorm(name=f"projection_{m}_norm")(projected))
        private = jnp.stack([Linear(_WIDTH, name=f"private_{m}")(x) for m, x in enumerate(vectors)])
        stacked = jnp.stack(vectors)
        return Codes(nn.sigmoid(Linear(_WIDTH, name="shared")(stacked)), nn.sigmoid(private), stacked)

    def predict(self, codes: Codes, outputs: int, training: bool) -> Array:
        mixed = _encoder_layer(jnp.stack([*codes.specific, *codes.invariant], axis=1))
        return LinearMLP((3 * _WIDTH,), outputs, 0.2, name="head")(mixed.reshape(len(mixed), -1))

    def loss(self, forward: Forward, labels: Array, task: Task) -> dict[str, Array]:
        """MSE (or cross-entropy) + 0.1·Diff + 0.3·Sim + Rec."""
        (shared, private, vectors), outputs = forward.codes, forward.prediction.outputs
        apart = [*zip(private, shared, strict=True), *itertools.combinations(private, 2)]
        gaps = [moment_discrepancy(a, b) for a, b in itertools.combinations(shared, 2)]
        decoded = jnp.stack([Linear(_WIDTH, name=f"decoder_{m}")(x) for m, x in enumerate(shared + private)])
        squared = jnp.mean((outputs[:, 0] - labels) ** 2)
        return {
            "output": squared if task == "regression" else mean_error(outputs, labels, task),
            "difference": 0.1 * jnp.stack([difference_loss(a, b) for a, b in apart]).sum(),
            "similarity": 0.3 * jnp.array(gaps).sum() / max(len(gaps), 1),
            "reconstruction": jnp.mean((decoded - vectors) ** 2),
        }
