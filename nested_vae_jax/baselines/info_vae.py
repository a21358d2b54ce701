"""InfoVAE (Zhao et al., 2019)."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fit_jax.nn.functions import MMD_KERNELS, mean_discrepancy
from nested_vae_jax.baselines.base import Unpaired
from nested_vae_jax.baselines.beta_vae import beta_vae_loss
from nested_vae_jax.losses.published import same_shape

Kernel = Literal["zhao", "rbf", "inverse_multiquadric"]


def squared_mmd(
    samples: ArrayLike, prior: ArrayLike, kernel: Kernel = "zhao", unbiased: bool = False
) -> Array:
    """Computes the squared maximum mean discrepancy (MMD), a distance between two samples' distributions.

        MMD² = mean k(z_i, z_j) + mean k(p_i, p_j) − 2·mean k(z_i, p_j)

    Args:
        samples: The sample z, of shape B×d.
        prior: The sample p to compare it with, of shape B×d.
        kernel: The kernel k, as a function of the squared distance r. `zhao` is exp(−r/d²), `rbf` is
            exp(−r/2d), and `inverse_multiquadric` is the sum of 2ds/(2ds + r) over seven scales s.
        unbiased: Whether to leave i = j out of the first two means. The result can then be negative.

    Returns:
        The squared discrepancy, as a scalar.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import squared_mmd
        >>> print(f"{squared_mmd(jnp.zeros((4, 1)), jnp.ones((4, 1))):.3f}")  # 2 − 2/e
        1.264
    """
    samples, prior = same_shape(samples=samples, prior=prior)
    if samples.ndim != 2 or len(samples) < 1 + unbiased:
        raise ValueError(f"samples must have shape B×d with B ≥ {1 + unbiased}, not {samples.shape}.")
    if kernel not in MMD_KERNELS:
        raise ValueError(f"kernel must be one of {', '.join(MMD_KERNELS)}, not {kernel!r}.")
    return mean_discrepancy(samples, prior, kernel, unbiased)


def info_vae_loss(
    reconstruction: ArrayLike,
    mean: ArrayLike,
    log_variance: ArrayLike,
    samples: ArrayLike,
    prior: ArrayLike,
    alpha: ArrayLike = 0.0,
    weight: ArrayLike = 500.0,
    kernel: Kernel = "zhao",
    unbiased: bool = False,
) -> Array:
    """Computes the loss of InfoVAE (Zhao et al., 2019), which matches the codes to the prior by MMD.

    It extends the equation of `beta_vae_loss`:

        L = ⟨R⟩ + (1 − α)·⟨K⟩ + (α + λ − 1)·MMD²

    Args:
        reconstruction: R, the `reconstruction_loss` of each of the B inputs.
        mean: The mean of the posterior, of shape B×d.
        log_variance: The log variance of the posterior, of shape B×d.
        samples: One draw from each posterior, of shape B×d.
        prior: Fresh draws from N(0, I), of shape B×d.
        alpha: α, which moves weight from the KL divergence to the MMD.
        weight: λ, the weight of the MMD.
        kernel: The kernel, as in `squared_mmd`.
        unbiased: Whether to use the unbiased estimator of the MMD.

    Returns:
        The loss, as a scalar.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import info_vae_loss
        >>> zeros = jnp.zeros((4, 2))
        >>> float(info_vae_loss(jnp.ones(4), zeros, zeros, samples=zeros, prior=zeros))
        1.0
    """
    same_shape(mean=mean, samples=samples)
    elbo = beta_vae_loss(reconstruction, mean, log_variance, 1 - alpha)
    return elbo + (alpha + weight - 1) * squared_mmd(samples, prior, kernel, unbiased)


class InfoVAE(Unpaired):
    info_alpha: Annotated[float, "InfoVAE's α.", "(-inf, 1]"] = 0.0
    info_weight: Annotated[float, "InfoVAE's λ."] = 500.0
    info_kernel: Annotated[Kernel, "The kernel of InfoVAE's MMD."] = "zhao"

    def regulariser(self, key: Array, step: Array, mean: Array, log_variance: Array, z: Array) -> Array:
        prior = jax.random.normal(key, z.shape)
        settings = self.info_alpha, self.info_weight, self.info_kernel
        return info_vae_loss(jnp.zeros(len(z)), mean, log_variance, z, prior, *settings)
