"""β-VAE (Higgins et al., 2017)."""

from typing import Annotated

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.base import Unpaired
from nested_vae_jax.losses import beta_schedule, gaussian_kl, same_shape


def beta_vae_loss(
    reconstruction: ArrayLike, mean: ArrayLike, log_variance: ArrayLike, beta: ArrayLike = 4.0
) -> Array:
    """L = ⟨R⟩ + β⟨K⟩: equation 4 of the NestedVAE paper, negated.

    `reconstruction` is R, one `reconstruction_loss` per input (B). K is the `gaussian_kl` of `mean` and
    `log_variance` (B×d). ⟨·⟩ averages over the batch.
    """
    reconstruction, kl = same_shape(reconstruction=reconstruction, kl=gaussian_kl(mean, log_variance))
    return reconstruction.mean() + beta * kl.mean()


class BetaVAE(Unpaired):
    beta_vae_beta: Annotated[float, "The peak weight of the KL divergence."] = 4.0

    def regulariser(self, key: Array, step: Array, mean: Array, log_variance: Array, z: Array) -> Array:
        beta = beta_schedule(step, self.steps, self.beta_vae_beta)
        return beta_vae_loss(jnp.zeros(len(mean)), mean, log_variance, beta)
