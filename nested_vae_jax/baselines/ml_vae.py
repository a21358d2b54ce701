"""The multi-level VAE (Bouchacourt et al., 2018)."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.base import SplitCode, halves
from nested_vae_jax.losses import gaussian_kl, pair_errors, paired, same_shape, sample
from nested_vae_jax.model import Losses, Tree


def gaussian_product(mean: ArrayLike, log_variance: ArrayLike) -> tuple[Array, Array]:
    """Multiplies Gaussians along the first axis: V = 1/Σ(1/v) and M = V·Σ(μ/v). Returns M and ln V."""
    mean, log_variance = same_shape(mean=mean, log_variance=log_variance)
    weights = jax.nn.softmax(-log_variance, axis=0)
    return jnp.sum(weights * mean, axis=0), -jax.nn.logsumexp(-log_variance, axis=0)


def ml_vae_loss(
    reconstruction: ArrayLike,
    content_mean: ArrayLike,
    content_log_variance: ArrayLike,
    style_mean: ArrayLike,
    style_log_variance: ArrayLike,
) -> Array:
    """L = ⟨R_a + R_b + K(s_a) + K(s_b) + K(M, V)⟩, with (M, V) the pair's `gaussian_product` of contents.

    `reconstruction` is 2×B: each member decoded from its own style and its own draw from N(M, V). The
    posteriors are the encoder's, 2×B×d. The content's KL counts once per pair.
    """
    content = paired(content_mean=content_mean, content_log_variance=content_log_variance)
    style = paired(style_mean=style_mean, style_log_variance=style_log_variance)
    own = pair_errors(reconstruction, content[0]) + pair_errors(gaussian_kl(*style), content[0])
    return jnp.mean(own.sum(axis=0) + gaussian_kl(*gaussian_product(*content)))


class MLVAE(SplitCode):
    def loss(self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array) -> Losses:
        content, style = zip(*map(halves, self.gaussian(params, "encoder", x, 2)), strict=True)
        product = gaussian_product(*content)
        mean = jnp.dstack([jnp.stack([product[0]] * 2), style[0]])
        log_variance = jnp.dstack([jnp.stack([product[1]] * 2), style[1]])
        errors = self.errors(params, sample(key, mean, log_variance), x)
        terms = {
            "reconstruction": errors.sum(axis=0).mean(),
            "content_kl": gaussian_kl(*product).mean(),
            "style_kl": gaussian_kl(*style).sum(axis=0).mean(),
        }
        return ml_vae_loss(errors, *content, *style), terms, state
