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
    """L = ⟨R⟩ + ⟨K⟩ + λ_od Σ_{i≠j} S_ij² + λ_d Σ_i (S_ii − 1)², with S the covariance of the means.

    S divides by B. Shapes as in `beta_vae_loss`, whose equation this extends.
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
    """As `dip_vae_i_loss`, with S the covariance of the samples: that of the means, plus diag⟨v⟩."""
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
