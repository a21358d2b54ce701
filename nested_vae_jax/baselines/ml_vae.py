"""The multi-level VAE (Bouchacourt et al., 2018)."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.base import SplitCode, halves
from nested_vae_jax.losses.published import gaussian_kl, gaussian_sample, pair_errors, paired, same_shape
from nested_vae_jax.models.neural import Losses, Tree


def gaussian_product(mean: ArrayLike, log_variance: ArrayLike) -> tuple[Array, Array]:
    """Multiplies several Gaussian densities, which combines their evidence into one Gaussian N(M, V).

        V = 1 / Σ(1/v)
        M = V·Σ(μ/v)

    Args:
        mean: The means μ. The first axis counts the Gaussians to multiply.
        log_variance: The logarithms of the variances v, of the same shape.

    Returns:
        M and ln V, each in the shape of the inputs without their first axis.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import gaussian_product
        >>> mean, log_variance = gaussian_product(jnp.array([0.0, 2.0]), jnp.zeros(2))
        >>> print(f"{mean:.1f} {jnp.exp(log_variance):.1f}")
        1.0 0.5
    """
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
    """Computes the loss of the multi-level VAE (Bouchacourt et al., 2018) on pairs.

    The members (a, b) of a pair share one content, whose posterior N(M, V) is the `gaussian_product` of
    theirs. Each has its own style s. With K the `gaussian_kl`, and ⟨·⟩ the mean over the pairs:

        L = ⟨R_a + R_b + K(s_a) + K(s_b) + K(M, V)⟩

    Args:
        reconstruction: R, of shape 2×B: the error of each member, decoded from its own style and its own draw
            from N(M, V).
        content_mean: The encoder's means of the content, of shape 2×B×d.
        content_log_variance: Their log variances, of the same shape.
        style_mean: The encoder's means of the style, of shape 2×B×d.
        style_log_variance: Their log variances, of the same shape.

    Returns:
        The loss, as a scalar.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import ml_vae_loss
        >>> zeros = jnp.zeros((2, 4, 1))
        >>> print(f"{ml_vae_loss(jnp.ones((2, 4)), zeros, zeros, zeros, zeros):.3f}")
        2.097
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
        errors = self.errors(params, gaussian_sample(key, mean, log_variance), x)
        terms = {
            "reconstruction": errors.sum(axis=0).mean(),
            "content_kl": gaussian_kl(*product).mean(),
            "style_kl": gaussian_kl(*style).sum(axis=0).mean(),
        }
        return ml_vae_loss(errors, *content, *style), terms, state
