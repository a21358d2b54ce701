"""Ada-GVAE (Locatello et al., 2020)."""

from typing import Annotated

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.base import PlainVAE
from nested_vae_jax.baselines.beta_vae import beta_vae_loss
from nested_vae_jax.losses.published import gaussian_kl, gaussian_sample, paired
from nested_vae_jax.models.neural import Losses, Tree


def ada_gvae_posteriors(mean: ArrayLike, log_variance: ArrayLike) -> tuple[Array, Array]:
    """Averages the posteriors of a pair in the dimensions that its two members seem to share.

    With δ_j the KL divergence between the members' posteriors in dimension j, that dimension is shared if
    δ_j < ½(max δ + min δ). Both members then get the mean (μ_a + μ_b)/2 and the variance (v_a + v_b)/2
    there. No gradient passes through the choice of dimensions.

    Args:
        mean: The encoder's means for B pairs, of shape 2×B×d.
        log_variance: The encoder's log variances, of shape 2×B×d.

    Returns:
        The new means and log variances, each of shape 2×B×d.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import ada_gvae_posteriors
        >>> mean = jnp.array([[[0.0, 0.0]], [[1.0, 5.0]]])
        >>> ada_gvae_posteriors(mean, jnp.zeros_like(mean))[0].tolist()
        [[[0.5, 0.0]], [[0.5, 5.0]]]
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
    """Computes the loss of Ada-GVAE (Locatello et al., 2020), a β-VAE on partly averaged pairs.

    With K the `gaussian_kl` of the `ada_gvae_posteriors`, and ⟨·⟩ the mean over the pairs (a, b):

        L = ½·⟨R_a + R_b + β·(K_a + K_b)⟩

    Args:
        reconstruction: R, of shape 2×B: the error of each input, decoded from its averaged posterior.
        mean: The encoder's means before averaging, of shape 2×B×d.
        log_variance: The encoder's log variances before averaging, of shape 2×B×d.
        beta: β, the weight of the KL divergence.

    Returns:
        The loss, as a scalar.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import ada_gvae_loss
        >>> float(ada_gvae_loss(jnp.ones((2, 4)), jnp.ones((2, 4, 3)), jnp.zeros((2, 4, 3))))
        2.5
    """
    return beta_vae_loss(reconstruction, *ada_gvae_posteriors(mean, log_variance), beta)


class AdaGVAE(PlainVAE):
    ada_beta: Annotated[float, "The weight of the KL divergence."] = 1.0

    def loss(self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array) -> Losses:
        posteriors = self.gaussian(params, "encoder", x, 2)
        averaged = ada_gvae_posteriors(*posteriors)
        errors = self.errors(params, gaussian_sample(key, *averaged), x)
        terms = {"reconstruction": errors.mean(), "kl": gaussian_kl(*averaged).mean()}
        return ada_gvae_loss(errors, *posteriors, self.ada_beta), terms, state
