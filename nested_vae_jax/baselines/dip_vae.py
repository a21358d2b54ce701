"""DIP-VAE-I and DIP-VAE-II (Kumar et al., 2018)."""

from typing import Annotated

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.base import Unpaired
from nested_vae_jax.baselines.beta_vae import beta_vae_loss


def _covariance(mean: ArrayLike) -> Array:
    mean = jnp.asarray(mean)
    if mean.ndim != 2:
        raise ValueError(f"mean must have shape B×d, not {mean.shape}.")
    centred = mean - mean.mean(axis=0)
    return centred.T @ centred / len(mean)


def _penalty(covariance: Array, off_diagonal: ArrayLike, diagonal: ArrayLike) -> Array:
    identity = jnp.eye(len(covariance))
    return jnp.sum(jnp.where(identity, diagonal, off_diagonal) * (covariance - identity) ** 2)


def dip_vae_i_loss(
    reconstruction: ArrayLike,
    mean: ArrayLike,
    log_variance: ArrayLike,
    off_diagonal: ArrayLike = 10.0,
    diagonal: ArrayLike = 100.0,
) -> Array:
    """Computes the loss of DIP-VAE-I (Kumar et al., 2018), which decorrelates the posterior means.

    It extends the equation of `beta_vae_loss`. With S the covariance of the means, normalised by B:

        L = ⟨R⟩ + ⟨K⟩ + λ_od·Σ_{i≠j} S_ij² + λ_d·Σ_i (S_ii − 1)²

    Args:
        reconstruction: R, the `reconstruction_loss` of each of the B inputs.
        mean: The mean of the posterior, of shape B×d.
        log_variance: The log variance of the posterior, of shape B×d.
        off_diagonal: λ_od, the weight of the covariances.
        diagonal: λ_d, the weight of the variances.

    Returns:
        The loss, as a scalar.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import dip_vae_i_loss
        >>> zeros = jnp.zeros((4, 1))  # The means do not vary, so only λ_d is paid.
        >>> float(dip_vae_i_loss(jnp.zeros(4), zeros, zeros))
        100.0
    """
    elbo = beta_vae_loss(reconstruction, mean, log_variance, 1.0)
    return elbo + _penalty(_covariance(mean), off_diagonal, diagonal)


def dip_vae_ii_loss(
    reconstruction: ArrayLike,
    mean: ArrayLike,
    log_variance: ArrayLike,
    off_diagonal: ArrayLike = 250.0,
    diagonal: ArrayLike = 250.0,
) -> Array:
    """Computes the loss of DIP-VAE-II (Kumar et al., 2018), which decorrelates the posterior's samples.

    It extends the equation of `beta_vae_loss`. With v the variances of the posterior:

        L = ⟨R⟩ + ⟨K⟩ + λ_od·Σ_{i≠j} S_ij² + λ_d·Σ_i (S_ii − 1)²
        S = (the covariance of the means, normalised by B) + diag⟨v⟩

    Args:
        reconstruction: R, the `reconstruction_loss` of each of the B inputs.
        mean: The mean of the posterior, of shape B×d.
        log_variance: The log variance of the posterior, of shape B×d.
        off_diagonal: λ_od, the weight of the covariances.
        diagonal: λ_d, the weight of the variances.

    Returns:
        The loss, as a scalar.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import dip_vae_ii_loss
        >>> zeros = jnp.zeros((4, 1))  # The posterior equals the prior.
        >>> float(dip_vae_ii_loss(jnp.ones(4), zeros, zeros))
        1.0
    """
    elbo = beta_vae_loss(reconstruction, mean, log_variance, 1.0)
    covariance = _covariance(mean) + jnp.diag(jnp.exp(jnp.asarray(log_variance)).mean(axis=0))
    return elbo + _penalty(covariance, off_diagonal, diagonal)


class DipVAEI(Unpaired):
    dip_i_off_diagonal: Annotated[float, "λ_od, the weight of the covariances."] = 10.0
    dip_i_diagonal: Annotated[float, "λ_d, the weight of the variances."] = 100.0

    def regulariser(self, key: Array, step: Array, mean: Array, log_variance: Array, z: Array) -> Array:
        weights = self.dip_i_off_diagonal, self.dip_i_diagonal
        return dip_vae_i_loss(jnp.zeros(len(mean)), mean, log_variance, *weights)


class DipVAEII(Unpaired):
    dip_ii_off_diagonal: Annotated[float, "λ_od, the weight of the covariances."] = 250.0
    dip_ii_diagonal: Annotated[float, "λ_d, the weight of the variances."] = 250.0

    def regulariser(self, key: Array, step: Array, mean: Array, log_variance: Array, z: Array) -> Array:
        weights = self.dip_ii_off_diagonal, self.dip_ii_diagonal
        return dip_vae_ii_loss(jnp.zeros(len(mean)), mean, log_variance, *weights)
