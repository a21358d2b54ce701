"""β-VAE (Higgins et al., 2017)."""

from typing import Annotated

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.base import Unpaired
from nested_vae_jax.losses.published import beta_schedule, gaussian_kl, same_shape


def beta_vae_loss(
    reconstruction: ArrayLike, mean: ArrayLike, log_variance: ArrayLike, beta: ArrayLike = 4.0
) -> Array:
    """Computes the loss of β-VAE (Higgins et al., 2017): the NestedVAE paper's equation 4, negated.

    With K the `gaussian_kl` of the posterior, and ⟨·⟩ the mean over the batch:

        L = ⟨R⟩ + β·⟨K⟩

    Args:
        reconstruction: R, the `reconstruction_loss` of each of the B inputs.
        mean: The mean of the posterior, of shape B×d.
        log_variance: The log variance of the posterior, of shape B×d.
        beta: β, the weight of the KL divergence.

    Returns:
        The loss, as a scalar.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import beta_vae_loss
        >>> float(beta_vae_loss(jnp.array([1.0, 3.0]), jnp.ones((2, 1)), jnp.zeros((2, 1))))
        4.0
    """
    reconstruction, kl = same_shape(reconstruction=reconstruction, kl=gaussian_kl(mean, log_variance))
    return reconstruction.mean() + beta * kl.mean()


class BetaVAE(Unpaired):
    beta_vae_beta: Annotated[float, "The peak weight of the KL divergence."] = 4.0

    def regulariser(self, key: Array, step: Array, mean: Array, log_variance: Array, z: Array) -> Array:
        beta = beta_schedule(step, self.steps, self.beta_vae_beta)
        return beta_vae_loss(jnp.zeros(len(mean)), mean, log_variance, beta)
