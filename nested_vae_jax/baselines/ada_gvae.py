"""Ada-GVAE (Locatello et al., 2020)."""

from typing import Annotated

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.base import PlainVAE
from nested_vae_jax.baselines.beta_vae import beta_vae_loss
from nested_vae_jax.losses import gaussian_kl, paired, sample
from nested_vae_jax.model import Losses, Tree


def ada_gvae_posteriors(mean: ArrayLike, log_variance: ArrayLike) -> tuple[Array, Array]:
    """Averages a pair's posteriors (2×B×d) in the dimensions that it seems to share.

    Dimension j is shared when δ_j = KL(q_aj ‖ q_bj) < ½(max δ + min δ). There both members take the mean
    (μ_a + μ_b)/2 and the variance (v_a + v_b)/2. The choice carries no gradient.
    """
    mean, log_variance = paired(mean=mean, log_variance=log_variance)
    log_ratio = log_variance[0] - log_variance[1]
    delta = 0.5 * (jnp.expm1(log_ratio) + (mean[0] - mean[1]) ** 2 * jnp.exp(-log_variance[1]) - log_ratio)
    shared = delta < 0.5 * (delta.max(axis=-1, keepdims=True) + delta.min(axis=-1, keepdims=True))
    average = jnp.logaddexp(log_variance[0], log_variance[1]) - jnp.log(2)
    return jnp.where(shared, mean.mean(axis=0), mean), jnp.where(shared, average, log_variance)


def ada_gvae_loss(
    reconstruction: ArrayLike, mean: ArrayLike, log_variance: ArrayLike, beta: ArrayLike = 1.0
) -> Array:
    """L = ½⟨R_a + R_b + β(K_a + K_b)⟩, with K on the `ada_gvae_posteriors`.

    `mean` and `log_variance` are the encoder's, 2×B×d. `reconstruction` is 2×B, from samples of the
    averaged posteriors.
    """
    return beta_vae_loss(reconstruction, *ada_gvae_posteriors(mean, log_variance), beta)


class AdaGVAE(PlainVAE):
    ada_beta: Annotated[float, "The weight of the KL divergence."] = 1.0

    def loss(self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array) -> Losses:
        posteriors = self.gaussian(params, "encoder", x, 2)
        averaged = ada_gvae_posteriors(*posteriors)
        errors = self.errors(params, sample(key, *averaged), x)
        terms = {"reconstruction": errors.mean(), "kl": gaussian_kl(*averaged).mean()}
        return ada_gvae_loss(errors, *posteriors, self.ada_beta), terms, state
