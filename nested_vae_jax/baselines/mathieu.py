"""Disentangling by adversarial training (Mathieu et al., 2016). The discriminator is told the group."""

from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.base import SplitCode, halves
from nested_vae_jax.losses.published import gaussian_kl, gaussian_sample, paired, same_shape
from nested_vae_jax.models.neural import Losses, Tree

_REAL = 0.95


class MathieuLoss(NamedTuple):
    """The weighted total, and its terms unweighted."""

    total: Array
    reconstruction: Array
    swap: Array
    adversarial: Array
    kl: Array


def mathieu_loss(
    inputs: ArrayLike,
    reconstructions: ArrayLike,
    swapped: ArrayLike,
    fake_logits: ArrayLike,
    style_mean: ArrayLike,
    style_log_variance: ArrayLike,
    adversarial_weight: ArrayLike = 0.01,
    kl_weight: ArrayLike = 0.6,
) -> MathieuLoss:
    """Computes the generator's loss in the adversarial method of Mathieu et al. (2016).

    The code has two halves: the content that a pair shares, and each member's own style s. With P features in
    each input, K the `gaussian_kl`, and ⟨·⟩ the mean over the batch:

        L = 0.5·L_rec + L_swap + adversarial_weight·L_adv + (kl_weight/P)·⟨K(s)⟩

    L_rec and L_swap are the mean squared errors of `reconstructions` and of `swapped`. L_adv is the
    cross-entropy of `fake_logits` against the target 0.95.

    Args:
        inputs: The pairs, of shape 2×B×…, scaled to [−1, 1].
        reconstructions: Each input decoded from its own content and style, in the same shape and scale.
        swapped: Each input decoded from its partner's content and its own style, likewise.
        fake_logits: The discriminator's logits for decodings that mix unrelated inputs, of shape 2×B.
        style_mean: The mean of the style's posterior, of shape 2×B×d.
        style_log_variance: Its log variance, of the same shape.
        adversarial_weight: The weight of L_adv.
        kl_weight: The weight of the style's KL divergence, before it is divided by P.

    Returns:
        A named tuple of scalars: the weighted `total`, and the unweighted terms `reconstruction`, `swap`,
        `adversarial` and `kl`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import mathieu_loss
        >>> x, style = jnp.ones((2, 4, 8)), jnp.zeros((2, 4, 2))
        >>> terms = mathieu_loss(x, x, -x, jnp.zeros((2, 4)), style, style)
        >>> float(terms.reconstruction), float(terms.swap)
        (0.0, 4.0)
    """
    inputs, decoded, swapped = same_shape(inputs=inputs, reconstructions=reconstructions, swapped=swapped)
    style = paired(style_mean=style_mean, style_log_variance=style_log_variance)
    errors = jnp.square(decoded - inputs).reshape(*inputs.shape[:2], -1).mean(axis=-1)
    errors, logits, kl = same_shape(inputs=errors, fake_logits=fake_logits, style_mean=gaussian_kl(*style))
    reconstruction, swap = errors.mean(), jnp.mean((swapped - inputs) ** 2)
    adversarial = optax.sigmoid_binary_cross_entropy(logits, _REAL).mean()
    regularisers = adversarial_weight * adversarial + kl_weight / inputs[0, 0].size * kl.mean()
    total = 0.5 * reconstruction + swap + regularisers
    return MathieuLoss(total, reconstruction, swap, adversarial, kl.mean())


def mathieu_discriminator_loss(real_logits: ArrayLike, fake_logits: ArrayLike) -> Array:
    """Computes the discriminator's loss in the adversarial method of Mathieu et al. (2016).

        L = ⟨cross-entropy(real_logits, 0.95) + cross-entropy(fake_logits, 0)⟩

    Args:
        real_logits: The discriminator's logits for real inputs, of any shape.
        fake_logits: Its logits for generated inputs, of the same shape.

    Returns:
        The mean loss, as a scalar.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import mathieu_discriminator_loss
        >>> print(f"{mathieu_discriminator_loss(jnp.zeros(4), jnp.zeros(4)):.3f}")  # 2 ln 2
        1.386
    """
    real, fake = same_shape(real_logits=real_logits, fake_logits=fake_logits)
    return jnp.mean(optax.sigmoid_binary_cross_entropy(real, _REAL) + jax.nn.softplus(fake))


class Mathieu(SplitCode):
    """A VAE with a discriminator. Both are updated in the same step, each on its own loss.

    Adam keeps its moments for each weight, so this equals having one Adam for each. The method needs a third,
    unrelated input for each pair, and takes it from the next pair in the batch.
    """

    mathieu_adversarial: Annotated[float, "The weight of the adversarial loss."] = 0.01
    mathieu_kl: Annotated[float, "The weight of the style's KL, before it is divided by the pixels."] = 0.6

    counts_groups = True

    def modules(self) -> dict[str, tuple[nn.Module, int | None]]:
        return super().modules() | {"discriminator": (self.networks.encoder(self.problem.groups), None)}

    def loss(self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array) -> Losses:
        mean, log_variance = self.gaussian(params, "encoder", x, 2)
        (content, style_mean), style_log_variance = halves(mean), halves(log_variance)[1]
        style = gaussian_sample(key, style_mean, style_log_variance)
        bounded = self.problem.likelihood == "bernoulli"

        def generate(content: Array) -> Array:
            outputs = self.apply(params, "decoder", jnp.concatenate([content, style], axis=-1), 2)
            return jnp.tanh(outputs / 2) if bounded else outputs  # 2σ − 1

        def judge(params: Tree, images: Array, group: Array) -> Array:
            logits = self.apply(params, "discriminator", images, 2)
            return jnp.sum(logits * jax.nn.one_hot(group, self.problem.groups), axis=-1)

        real = 2 * x - 1 if bounded else x
        fake, fake_group = generate(jnp.roll(content, 1, axis=1)), jnp.roll(group, 1)
        decoded = generate(content), generate(content[::-1])
        fake_logits = judge(jax.lax.stop_gradient(params), fake, fake_group)
        weights = self.mathieu_adversarial, self.mathieu_kl
        terms = mathieu_loss(real, *decoded, fake_logits, style_mean, style_log_variance, *weights)._asdict()
        terms["discriminator"] = mathieu_discriminator_loss(
            judge(params, real, group), judge(params, jax.lax.stop_gradient(fake), fake_group)
        )
        return terms.pop("total") + terms["discriminator"], terms, state
