"""InfoVAE (Zhao et al., 2019)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.beta_vae import beta_vae_loss
from nested_vae_jax.baselines.unpaired import Unpaired
from nested_vae_jax.config import Kernel
from nested_vae_jax.losses import same_shape

_SCALES = (0.1, 0.2, 0.5, 1, 2, 5, 10)
_KERNELS: dict[str, Callable[[Array, int], ArrayLike]] = {
    "zhao": lambda r, d: jnp.exp(-r / d**2),
    "rbf": lambda r, d: jnp.exp(-r / (2 * d)),
    "inverse_multiquadric": lambda r, d: sum(2 * d * s / (2 * d * s + r) for s in _SCALES),
}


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
    if kernel not in _KERNELS:
        raise ValueError(f"kernel must be one of {', '.join(_KERNELS)}, not {kernel!r}.")

    def gram(a: Array, b: Array) -> ArrayLike:
        squares = jnp.sum(a**2, axis=1)[:, None] + jnp.sum(b**2, axis=1) - 2 * a @ b.T
        return _KERNELS[kernel](jnp.maximum(squares, 0), a.shape[1])

    counted = ~jnp.eye(len(samples), dtype=bool) if unbiased else None
    within = jnp.mean(gram(samples, samples) + gram(prior, prior), where=counted)
    return within - 2 * jnp.mean(gram(samples, prior))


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
    def regulariser(self, key: Array, step: Array, mean: Array, log_variance: Array, z: Array) -> Array:
        config, prior = self.config, jax.random.normal(key, z.shape)
        settings = config.info_alpha, config.info_weight, config.info_kernel
        return info_vae_loss(jnp.zeros(len(z)), mean, log_variance, z, prior, *settings)
