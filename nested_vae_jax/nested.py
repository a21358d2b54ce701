"""NestedVAE as published."""

import flax.linen as nn
import jax
from jax import Array

from nested_vae_jax.baselines.dip_vae import DipVAEI, DipVAEII
from nested_vae_jax.baselines.info_vae import InfoVAE
from nested_vae_jax.baselines.unpaired import Unpaired
from nested_vae_jax.losses import beta_schedule, nested_vae_loss, sample
from nested_vae_jax.model import Model, Terms, Tree
from nested_vae_jax.networks import MLP

_OUTER: dict[str, type[Unpaired]] = {"dip_vae_i": DipVAEI, "dip_vae_ii": DipVAEII, "info_vae": InfoVAE}


class Nested(Model):
    """An outer VAE, and a nested one that predicts each outer code from its partner's."""

    @property
    def width(self) -> int:
        return self.config.outer_latent

    def modules(self) -> dict[str, tuple[nn.Module, int | None]]:
        hidden, shared = self.config.nested_hidden, self.config.shared_latent
        return super().modules() | {
            "nested_encoder": (MLP(hidden, 2 * shared), self.width),
            "nested_decoder": (MLP(hidden[::-1], self.width), shared),
        }

    def loss(
        self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array
    ) -> tuple[Array, Terms, Tree]:
        config, keys = self.config, jax.random.split(key, 3)
        mean, log_variance = self.gaussian(params, "encoder", x, 2)
        z = sample(keys[0], mean, log_variance)
        codes = mean if config.nested_input == "mean" else z
        shared = self.gaussian(params, "nested_encoder", codes, 2)
        terms = nested_vae_loss(
            x,
            self.apply(params, "decoder", z, 2),
            mean,
            log_variance,
            self.apply(params, "nested_decoder", sample(keys[1], *shared), 2),
            *shared,
            codes=codes,
            beta=0.0 if config.outer in _OUTER else beta_schedule(step, self.problem.steps, config.beta),
            nested_beta=config.nested_beta,
            outer_weight=config.outer_weight,
            nested_weight=config.nested_weight,
            likelihood=self.problem.likelihood,
            stop_target_gradient=config.stop_target_gradient,
        )._asdict()
        total = terms.pop("total")
        if config.outer in _OUTER:
            outer = _OUTER[config.outer](config, self.problem)
            flat = (array.reshape(-1, self.width) for array in (mean, log_variance, z))
            terms["regulariser"] = 2 * outer.regulariser(keys[2], step, *flat)  # once for each member
            total += config.outer_weight * terms["regulariser"]
        return total, terms, state

    def code(self, params: Tree, state: Tree, x: Array) -> Array:
        return self._shared_mean(params, x)

    def decodings(self, params: Tree, state: Tree, x: Array) -> dict[str, Array]:
        partner = self.apply(params, "nested_decoder", self._shared_mean(params, x))
        return super().decodings(params, state, x) | {"shared": self.apply(params, "decoder", partner)}

    def _shared_mean(self, params: Tree, x: Array) -> Array:
        return self.gaussian(params, "nested_encoder", self.gaussian(params, "encoder", x)[0])[0]
