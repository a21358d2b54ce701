"""Our recipe for NestedVAE. docs/nested-vae-plus.md gives the reason for each part."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.canonical import PairMoments, shared_coordinates, unwhiten, whiten
from nested_vae_jax.denoising import Denoising, follow
from nested_vae_jax.losses import beta_schedule, gaussian_kl, pair_errors, paired, sample
from nested_vae_jax.model import Terms, Tree
from nested_vae_jax.networks import MLP


class NestedVAEPlusLoss(NamedTuple):
    """The weighted total, and its terms unweighted. Higher is better for `explained` and `agreement`."""

    total: Array
    reconstruction: Array
    kl: Array
    explained: Array
    agreement: Array
    nested_kl: Array


def nested_vae_plus_loss(
    reconstruction: ArrayLike,
    mean: ArrayLike,
    log_variance: ArrayLike,
    nested_outputs: ArrayLike,
    nested_mean: ArrayLike,
    nested_log_variance: ArrayLike,
    data_variance: ArrayLike,
    *,
    beta: ArrayLike = 1.0,
    outer_weight: ArrayLike = 1.0,
    agreement_weight: ArrayLike = 0.3,
    bottleneck: ArrayLike = 0.01,
) -> NestedVAEPlusLoss:
    """Our form of equation 7: L = γ·⟨R + β·K⟩/V − E − α·A + b·max(E, 0)·⟨K_nested⟩.

    With w the outer means whitened over the batch, E = ⟨‖w_j‖² − ‖decoder₂(z_s) − w_j‖²⟩ counts the
    dimensions of the partner that the nested code explains, and A = ⟨w_i·w_j⟩ sums their correlations.
    ⟨·⟩ averages over pairs and members. The E that weights the nested KL carries no gradient.

    Args:
        reconstruction: R, one `reconstruction_loss` per input, 2×B.
        mean: The outer posterior's mean, 2×B×d. Whitening needs 2B well above d.
        log_variance: Its log variance, 2×B×d.
        nested_outputs: decoder₂(z_s), 2×B×d. Entry [0] is compared with the second members.
        nested_mean: The nested posterior's mean, 2×B×k.
        nested_log_variance: Its log variance, 2×B×k.
        data_variance: V, the variance of the inputs summed over their values. A scalar.
        beta: β.
        outer_weight: γ.
        agreement_weight: α.
        bottleneck: b.
    """
    mean, log_variance, predicted = paired(
        mean=mean, log_variance=log_variance, nested_outputs=nested_outputs
    )
    shared = paired(nested_mean=nested_mean, nested_log_variance=nested_log_variance)
    if jnp.ndim(data_variance):
        raise ValueError(f"data_variance must be a scalar, not of shape {jnp.shape(data_variance)}.")
    errors, kl = pair_errors(reconstruction, mean).mean(), gaussian_kl(mean, log_variance).mean()
    nested_kl = pair_errors(gaussian_kl(*shared), mean).mean()
    partners = whiten(mean)[::-1]
    explained = jnp.sum(partners**2 - (predicted - partners) ** 2, axis=-1).mean()
    agreement = jnp.sum(partners[0] * partners[1], axis=-1).mean()
    outer = outer_weight * (errors + beta * kl) / data_variance
    compression = bottleneck * jax.lax.stop_gradient(jax.nn.relu(explained)) * nested_kl
    total = outer - explained - agreement_weight * agreement + compression
    return NestedVAEPlusLoss(total, errors, kl, explained, agreement, nested_kl)


class NestedPlus(Denoising):
    """The representation is the nested mean in `shared_coordinates`, from moments kept during training."""

    @property
    def width(self) -> int:
        return self.config.plus_latent

    def modules(self) -> dict[str, tuple[nn.Module, int | None]]:
        hidden = self.config.nested_hidden
        return super().modules() | {
            "nested_encoder": (MLP(hidden, 2 * self.width), self.width),
            "nested_decoder": (MLP(hidden[::-1], self.width), self.width),
        }

    def initial_state(self) -> Tree:
        moments = PairMoments.of(jnp.zeros((2, 1, self.width)))
        return super().initial_state() | {"outer": moments, "shared": moments}

    def optimizer(self) -> optax.GradientTransformation:
        return self.adamw(self.config.plus_weight_decay)

    def loss(
        self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array
    ) -> tuple[Array, Terms, Tree]:
        config, keys = self.config, jax.random.split(key, 3)
        noisy, state = self.corrupted(state, x, keys[2], step, config.plus_dropout)
        mean, log_variance = self.gaussian(params, "encoder", noisy, 2)
        shared = self.gaussian(params, "nested_encoder", mean, 2)
        terms = nested_vae_plus_loss(
            self.errors(params, sample(keys[0], mean, log_variance), x),
            mean,
            log_variance,
            self.apply(params, "nested_decoder", sample(keys[1], *shared), 2),
            *shared,
            data_variance=state["spread"] ** 2 * x[0, 0].size,
            beta=beta_schedule(step, self.problem.steps, config.beta),
            outer_weight=config.plus_outer_weight,
            agreement_weight=config.plus_agreement,
            bottleneck=config.plus_bottleneck,
        )._asdict()
        codes = {"outer": mean, "shared": shared[0]}
        moments = {name: follow(state[name], PairMoments.of(code), step) for name, code in codes.items()}
        return terms.pop("total"), terms, state | moments

    def code(self, params: Tree, state: Tree, x: Array) -> Array:
        shared = self._means(params, state, x)[1]
        return shared_coordinates(
            shared, state["shared"], self.config.plus_cutoff, self.config.plus_resolution
        )

    def decodings(self, params: Tree, state: Tree, x: Array) -> dict[str, Array]:
        outer, shared = self._means(params, state, x)
        partner = unwhiten(self.apply(params, "nested_decoder", shared), state["outer"])
        return {
            "reconstruction": self.apply(params, "decoder", outer),
            "shared": self.apply(params, "decoder", partner),
        }

    def _means(self, params: Tree, state: Tree, x: Array) -> tuple[Array, Array]:
        outer = self.gaussian(params, "encoder", self.standardised(state, x))[0]
        return outer, self.gaussian(params, "nested_encoder", outer)[0]
