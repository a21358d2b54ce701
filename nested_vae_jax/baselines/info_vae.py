"""InfoVAE (Zhao et al., 2019)."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fit_jax.nn.functions import MMD_KERNELS, mean_discrepancy
from nested_vae_jax.baselines.base import Unpaired
from nested_vae_jax.baselines.beta_vae import beta_vae_loss
from nested_vae_jax.losses import same_shape

Kernel = Literal["zhao", "rbf", "inverse_multiquadric"]


def squared_mmd(
    samples: ArrayLike, prior: ArrayLike, kernel: Kernel = "zhao", unbiased: bool = False
) -> Array:
    """MMD² = mean k(z_i, z_j) + mean k(p_i, p_j) − 2·mean k(z_i, p_j), for two B×d arrays.

    With r the squared distance, k is exp(−r/d²) (`zhao`), exp(−r/2d) (`rbf`), or Σ_s 2ds/(2ds + r) over
    seven scales (`inverse_multiquadric`). `unbiased` omits i = j from the first two means, and can be
    negative.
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
    """L = ⟨R⟩ + (1 − α)⟨K⟩ + (α + λ − 1)·MMD², where λ is `weight`.

    `samples` are draws from the posteriors and `prior` fresh ones from N(0, I), both B×d. The other shapes
    are those of `beta_vae_loss`, whose equation this extends.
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
