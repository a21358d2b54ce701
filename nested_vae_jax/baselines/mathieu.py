"""Disentangling by adversarial training (Mathieu et al., 2016). The discriminator is told the group."""

from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.baselines.base import SplitCode, halves
from nested_vae_jax.losses import gaussian_kl, paired, same_shape, sample
from nested_vae_jax.model import Losses, Tree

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
    """The generator's loss: L = 0.5·L_rec + L_swap + 0.01·L_adv + (0.6/P)·⟨K(s)⟩, for P values per input.

    L_rec and L_swap are the mean squared errors of `reconstructions` and of `swapped` (decoded from the own
    style and the partner's content) against `inputs`; all three are 2×B×…, scaled to [−1, 1]. L_adv is the
    cross-entropy, with target 0.95, of the discriminator's `fake_logits` (2×B) for decodings that mix
    unrelated inputs. The style's posterior is 2×B×d.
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
    """Returns the mean cross-entropy on real inputs (target 0.95) plus that on generated ones (target 0)."""
    real, fake = same_shape(real_logits=real_logits, fake_logits=fake_logits)
    return jnp.mean(optax.sigmoid_binary_cross_entropy(real, _REAL) + jax.nn.softplus(fake))


class Mathieu(SplitCode):
    """Both players move in one step, each on its own loss.

    Adam keeps its moments per weight, so this is the same as one Adam for each. The third input of a
    pair is a member of the next pair in the batch, which was drawn independently.
    """

    mathieu_adversarial: Annotated[float, "The weight of the adversarial loss."] = 0.01
    mathieu_kl: Annotated[float, "The weight of the style's KL, before it is divided by the pixels."] = 0.6

    counts_groups = True

    def modules(self) -> dict[str, tuple[nn.Module, int | None]]:
        return super().modules() | {"discriminator": (self.networks.encoder(self.problem.groups), None)}

    def loss(self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array) -> Losses:
        mean, log_variance = self.gaussian(params, "encoder", x, 2)
        (content, style_mean), style_log_variance = halves(mean), halves(log_variance)[1]
        style = sample(key, style_mean, style_log_variance)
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
