"""Rare-event detection by disentangling (Hamaguchi et al., 2019).

The design is the paper's. The formulas and weights are our reconstruction, not checked against it.
"""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.base import SplitCode, halves
from nested_vae_jax.losses.published import gaussian_kl, gaussian_sample, pair_errors, paired
from nested_vae_jax.models.neural import Losses, Tree

_EPSILON = 1e-6


class HamaguchiLoss(NamedTuple):
    """The weighted total, and its terms unweighted."""

    total: Array
    reconstruction: Array
    kl: Array
    similarity: Array
    activation: Array


def hamaguchi_loss(
    reconstruction: ArrayLike,
    common_mean: ArrayLike,
    common_log_variance: ArrayLike,
    specific_mean: ArrayLike,
    specific_log_variance: ArrayLike,
    similarity_weight: ArrayLike = 1.0,
    activation_weight: ArrayLike = 1.0,
    sparsity: ArrayLike = 0.5,
) -> HamaguchiLoss:
    """Computes our reconstruction of the loss of Hamaguchi et al. (2019), which splits a code in two.

    The common code should be the same for both members (a, b) of a pair, and the specific code holds the
    rest. Below, μ and σ belong to the common posterior, K is the `gaussian_kl` of both codes, and ⟨·⟩ is the
    mean over the batch. m_j is ⟨|μ_j|⟩, clipped to lie inside (0, 1).

        L     = ⟨R_a + R_b + K_a + K_b⟩ + λ₁·L_sim + λ₂·L_act
        L_sim = ⟨mean_j (μ_aj − μ_bj)² / (σ_aj·σ_bj)⟩
        L_act = −Σ_j [ρ·ln m_j + (1 − ρ)·ln(1 − m_j)] + ⟨1 / max_j |μ_j|⟩

    We could not check these formulas or their weights against that paper.

    Args:
        reconstruction: R, the `reconstruction_loss` of each input, of shape 2×B.
        common_mean: The mean of the common posterior, of shape 2×B×d.
        common_log_variance: Its log variance, of the same shape.
        specific_mean: The mean of the specific posterior, of shape 2×B×d.
        specific_log_variance: Its log variance, of the same shape.
        similarity_weight: λ₁, the weight of L_sim.
        activation_weight: λ₂, the weight of L_act.
        sparsity: ρ, the mean activation that L_act aims for.

    Returns:
        A named tuple of scalars: the weighted `total`, and the unweighted terms `reconstruction`, `kl`,
        `similarity` and `activation`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import hamaguchi_loss
        >>> mean, zeros = jnp.array([[[0.25]], [[0.75]]]), jnp.zeros((2, 1, 1))
        >>> float(hamaguchi_loss(jnp.zeros((2, 1)), mean, zeros, zeros, zeros).similarity)
        0.25
    """
    mean, log_variance = paired(common_mean=common_mean, common_log_variance=common_log_variance)
    specific = paired(specific_mean=specific_mean, specific_log_variance=specific_log_variance)
    errors = pair_errors(reconstruction, mean).sum(axis=0).mean()
    kl = (gaussian_kl(mean, log_variance) + pair_errors(gaussian_kl(*specific), mean)).sum(axis=0).mean()
    similarity = jnp.mean((mean[0] - mean[1]) ** 2 * jnp.exp(-0.5 * log_variance.sum(axis=0)))
    usage = jnp.clip(jnp.abs(mean).mean(axis=(0, 1)), _EPSILON, 1 - _EPSILON)
    activation = -jnp.sum(sparsity * jnp.log(usage) + (1 - sparsity) * jnp.log1p(-usage))
    activation += jnp.mean(1 / jnp.maximum(jnp.abs(mean).max(axis=-1), _EPSILON))
    total = errors + kl + similarity_weight * similarity + activation_weight * activation
    return HamaguchiLoss(total, errors, kl, similarity, activation)


class Hamaguchi(SplitCode):
    hamaguchi_similarity: Annotated[float, "λ₁, the weight of the similarity loss."] = 1.0
    hamaguchi_activation: Annotated[float, "λ₂, the weight of the activation loss."] = 1.0
    hamaguchi_sparsity: Annotated[float, "ρ, the mean activation that is aimed at.", "[0, 1]"] = 0.5

    def loss(self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array) -> Losses:
        posterior = self.gaussian(params, "encoder", x, 2)
        (common_mean, specific_mean), (common_log_variance, specific_log_variance) = map(halves, posterior)
        errors = self.errors(params, gaussian_sample(key, *posterior), x)
        weights = self.hamaguchi_similarity, self.hamaguchi_activation, self.hamaguchi_sparsity
        posteriors = common_mean, common_log_variance, specific_mean, specific_log_variance
        terms = hamaguchi_loss(errors, *posteriors, *weights)._asdict()
        return terms.pop("total"), terms, state
