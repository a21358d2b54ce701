"""The losses of DMD (Li, Wang and Cui, 2023) that are more than a mean error, in its release's form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mrlns_jax.networks.layers import Linear, cosine, safe_norm
from mrlns_jax.networks.modalities import AUDIO, TEXT, VISION

# The distillation graph's six edges.
STUDENTS = np.array([TEXT, TEXT, VISION, VISION, AUDIO, AUDIO])
TEACHERS = np.array([VISION, AUDIO, TEXT, AUDIO, TEXT, VISION])


def orthogonality_loss(specific: Array, shared: Array) -> Array:
    """L_ort of one modality: mean_b max(0, cos(s, c)), for two B×… codes that are flattened."""
    return jax.nn.relu(cosine(specific.reshape(len(specific), -1), shared.reshape(len(shared), -1))).mean()


def margin_loss(vectors: Array, gaps: Array) -> Array:
    """L_mar: the mean of max(0, 0.15·|y_i − y_k| − cos(g_i, g_j) + cos(g_i, g_k)), for N×d vectors g.

    `gaps` is N×N and holds |y_i − y_k|. Positives j are the other vectors with a gap of zero, and negatives k
    the rest. The mean is over (j, k), and then over the anchors i that have both; with none it is 0.
    """
    unit = vectors / safe_norm(vectors, 1e-8)[:, None]
    cosines, positive = unit @ unit.T, (gaps == 0) & ~jnp.eye(len(gaps), dtype=bool)
    triplets = positive[:, :, None] & (gaps != 0)[:, None, :]
    hinges = jax.nn.relu((0.15 * gaps + cosines)[:, None, :] - cosines[:, :, None])
    counts = triplets.sum(axis=(1, 2))
    by_anchor = hinges.sum(axis=(1, 2), where=triplets) / jnp.maximum(counts, 1)
    return by_anchor.sum() / jnp.maximum(jnp.sum(counts > 0), 1)


class Distillation(NamedTuple):
    regulariser: Array
    logit: Array
    representation: Array


def distillation_loss(predictions: Array, representations: Array, edges: Array, prior: Array) -> Distillation:
    """Returns one graph's terms, from predictions p (3×B×K), representations v (3×B×n) and weights w (6×B).

    With the prior π over the edges e, and sg for a stopped gradient:

    - regulariser = 10·Σ_e (mean_b w_e − π_e)²
    - logit = Σ_e mean_b (w_e + π_e)·|p_student − sg p_teacher|
    - representation = 10·Σ_e mean_b (w_e + π_e) · mean_b max(0, cos(v_student, sg v_teacher))
    """
    strength = edges + prior[:, None]
    gaps = jnp.abs(predictions[STUDENTS] - jax.lax.stop_gradient(predictions[TEACHERS])).mean(axis=-1)
    likeness = cosine(representations[STUDENTS], jax.lax.stop_gradient(representations[TEACHERS]))
    return Distillation(
        regulariser=10 * jnp.sum((edges.mean(axis=1) - prior) ** 2),
        logit=(strength * gaps).mean(axis=1).sum(),
        representation=10 * jnp.sum(strength.mean(axis=1) * jax.nn.relu(likeness).mean(axis=1)),
    )


def distilled(name: str, outputs: Array, vectors: list[Array], width: int, ranks: list[int]) -> Distillation:
    """Learns the edges of one graph, and returns its terms. The prior is higher where `ranks` is 1."""
    parts = {"logits": outputs, "vectors": jnp.stack(vectors)}
    nodes = jnp.dstack([Linear(width, name=f"{name}_{part}")(x) for part, x in parts.items()])
    # A bias here would cancel in the softmax.
    scores = Linear(1, use_bias=False, name=f"{name}_edges")(jnp.dstack([nodes[STUDENTS], nodes[TEACHERS]]))
    edges, prior = jax.nn.softmax(scores[..., 0] / 8, axis=0), jax.nn.softmax(4.0 * jnp.array(ranks))
    return distillation_loss(outputs, parts["vectors"], edges, prior)
