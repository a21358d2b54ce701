"""The objective of `nested_vae_plus`. docs/nested-vae-plus.md gives the reason for each term."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.losses.canonical import whiten
from nested_vae_jax.losses.published import gaussian_kl, pair_errors, pair_mean, paired


class NestedVAEPlusLoss(NamedTuple):
    """The result of `nested_vae_plus_loss`. Each term is unweighted, and averaged over all members of pairs.

    Attributes:
        total: The weighted sum of the terms, which is the loss to minimise.
        reconstruction: The outer VAE's reconstruction error.
        kl: The outer VAE's KL divergence.
        explained: How many dimensions of the partner's code the nested code explains. Higher is better.
        agreement: The summed correlations of the members' outer codes. Higher is better.
        nested_kl: The nested VAE's KL divergence.
    """

    total: Array
    reconstruction: Array
    kl: Array
    explained: Array
    agreement: Array
    nested_kl: Array


def nested_vae_plus_loss(
    reconstruction: ArrayLike,
    mean: ArrayLike,
    log_variance: ArrayLike,
    nested_outputs: ArrayLike,
    nested_mean: ArrayLike,
    nested_log_variance: ArrayLike,
    data_variance: ArrayLike,
    *,
    beta: ArrayLike = 1.0,
    outer_weight: ArrayLike = 1.0,
    agreement_weight: ArrayLike = 0.3,
    bottleneck: ArrayLike = 0.01,
    weights: ArrayLike | None = None,
) -> NestedVAEPlusLoss:
    """Computes the loss of `nested_vae_plus`, our form of NestedVAE's.

    Each term is measured against the variance of what it predicts, so the weights need no tuning for the size
    of the input, and shrinking the code gains nothing. Below, w is the outer means whitened over the batch,
    i and j are the members of a pair, and ⟨·⟩ is the mean over the pairs and their members.

        L = γ·⟨R + β·K⟩/V − E − α·A + b·max(E, 0)·⟨K_nested⟩
        E = ⟨‖w_j‖² − ‖decoder₂(z_s) − w_j‖²⟩
        A = ⟨w_i·w_j⟩

    K and K_nested are the KL divergences of the outer and nested posteriors. E counts the dimensions of the
    partner that the nested code explains, and A sums the correlations of the two outer codes. No gradient
    passes through the E that weights K_nested.

    This loss alone forgets little of a domain. `nested_vae_plus_objective` adds the rest of the recipe.

    Args:
        reconstruction: R, the `reconstruction_loss` of each input, of shape 2×B for B pairs.
        mean: The mean of the outer posterior, of shape 2×B×d. Whitening needs 2B to be well above d.
        log_variance: The log variance of the outer posterior, of shape 2×B×d.
        nested_outputs: The nested decoder's outputs decoder₂(z_s), of shape 2×B×d. Entry [0] is computed from
            the first members, and is compared with the second members.
        nested_mean: The mean of the nested posterior, of shape 2×B×k.
        nested_log_variance: The log variance of the nested posterior, of shape 2×B×k.
        data_variance: V, the variance of the inputs summed over their features. It is a scalar.
        beta: β, the weight of the outer KL divergence.
        outer_weight: γ, the weight of the outer VAE.
        agreement_weight: α, the weight of the agreement between the outer codes.
        bottleneck: b, the weight of the nested KL divergence.
        weights: The weight of each of the B pairs, in ⟨·⟩ and in the whitening. They should average about 1.

    Returns:
        The weighted `total` and its five terms, each a scalar.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import nested_vae_plus_loss
        >>> mean = jnp.array([[[1.0], [-1.0]]] * 2)  # The members of each pair agree exactly.
        >>> zeros = jnp.zeros_like(mean)
        >>> terms = nested_vae_plus_loss(jnp.zeros((2, 2)), mean, zeros, mean, zeros, zeros, 1.0)
        >>> print(f"{terms.explained:.1f} {terms.agreement:.1f}")
        1.0 1.0
    """
    mean, log_variance, guess = paired(mean=mean, log_variance=log_variance, nested_outputs=nested_outputs)
    shared = paired(nested_mean=nested_mean, nested_log_variance=nested_log_variance)
    if jnp.ndim(data_variance):
        raise ValueError(f"data_variance must be a scalar, not of shape {jnp.shape(data_variance)}.")
    errors = pair_mean(pair_errors(reconstruction, mean), weights)
    kl = pair_mean(gaussian_kl(mean, log_variance), weights)
    nested_kl = pair_mean(pair_errors(gaussian_kl(*shared), mean), weights)
    partners = whiten(mean, weights)[::-1]
    explained = pair_mean(jnp.sum(partners**2 - (guess - partners) ** 2, axis=-1), weights)
    agreement = pair_mean(jnp.sum(partners[0] * partners[1], axis=-1), weights)
    outer = outer_weight * (errors + beta * kl) / data_variance
    compression = bottleneck * jax.lax.stop_gradient(jax.nn.relu(explained)) * nested_kl
    total = outer - explained - agreement_weight * agreement + compression
    return NestedVAEPlusLoss(total, errors, kl, explained, agreement, nested_kl)
