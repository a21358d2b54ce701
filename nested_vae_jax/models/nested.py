"""NestedVAE as published."""

from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
from jax import Array

from fit_jax.nn.layers import MLP
from fit_jax.settings import declared
from nested_vae_jax.baselines.base import Unpaired
from nested_vae_jax.baselines.dip_vae import DipVAEI, DipVAEII
from nested_vae_jax.baselines.info_vae import InfoVAE
from nested_vae_jax.losses.published import beta_schedule, gaussian_sample, nested_vae_loss
from nested_vae_jax.models.neural import Losses, NeuralCoder, SharedWidth, Tree

NestedHidden = Annotated[tuple[int, ...], "The hidden widths of the nested encoder and decoder."]
Beta = Annotated[float, "The peak weight of the outer KL divergence."]

_Input = Literal["mean", "sample"]
_Outer = Literal["kl", "dip_vae_i", "dip_vae_ii", "info_vae"]
OUTER: dict[str, type[Unpaired]] = {"dip_vae_i": DipVAEI, "dip_vae_ii": DipVAEII, "info_vae": InfoVAE}


class Nested(NeuralCoder):
    """An outer VAE, and a nested one that predicts each outer code from its partner's."""

    outer_latent: Annotated[int, "The width of the outer code."] = 10
    shared_latent: SharedWidth = 8
    nested_hidden: NestedHidden = (64, 64)
    beta: Beta = 1.0
    outer_weight: Annotated[float, "γ, the weight of the outer VAE."] = 0.5
    nested_weight: Annotated[float, "λ, the weight of the nested VAE."] = 0.5
    nested_beta: Annotated[float, "The weight of the nested KL divergence."] = 0.0
    nested_input: Annotated[_Input, "What the nested VAE reads of the outer code."] = "mean"
    stop_target_gradient: Annotated[bool, "Treats the partner's code as a constant."] = False
    outer: Annotated[_Outer, "The outer VAE's regulariser, which takes that method's settings."] = "kl"

    def settings(self) -> dict[str, Any]:
        own = super().settings()
        if self.outer in OUTER:
            outer = self._regulariser().settings()
            own |= {name: outer[name] for name in outer.keys() - declared(Unpaired).keys()}
            del own["beta"]
        return own

    def _regulariser(self) -> Unpaired:
        return OUTER[self.outer](self.outer, self.config, self.problem)

    @property
    def width(self) -> int:
        return self.outer_latent

    def modules(self) -> dict[str, tuple[nn.Module, int | None]]:
        hidden, shared = self.nested_hidden, self.shared_latent
        return super().modules() | {
            "nested_encoder": (MLP(hidden, 2 * shared), self.width),
            "nested_decoder": (MLP(hidden[::-1], self.width), shared),
        }

    def loss(
        self,
        params: Tree,
        state: Tree,
        x: Array,
        group: Array,
        key: Array,
        step: Array,
        weights: Array | None = None,
    ) -> Losses:
        keys = jax.random.split(key, 3)
        mean, log_variance = self.gaussian(params, "encoder", x, 2)
        z = gaussian_sample(keys[0], mean, log_variance)
        codes = mean if self.nested_input == "mean" else z
        shared = self.gaussian(params, "nested_encoder", codes, 2)
        terms = nested_vae_loss(
            x,
            self.apply(params, "decoder", z, 2),
            mean,
            log_variance,
            self.apply(params, "nested_decoder", gaussian_sample(keys[1], *shared), 2),
            *shared,
            codes=codes,
            beta=0.0 if self.outer in OUTER else beta_schedule(step, self.steps, self.beta),
            nested_beta=self.nested_beta,
            outer_weight=self.outer_weight,
            nested_weight=self.nested_weight,
            likelihood=self.problem.likelihood,
            stop_target_gradient=self.stop_target_gradient,
            weights=weights,
        )._asdict()
        total = terms.pop("total")
        if self.outer in OUTER:
            if weights is not None:
                raise ValueError(
                    f"The regulariser {self.outer} takes no weights. Draw pairs by them instead."
                )
            flat = (array.reshape(-1, self.width) for array in (mean, log_variance, z))
            terms["regulariser"] = 2 * self._regulariser().regulariser(keys[2], step, *flat)  # two members
            total += self.outer_weight * terms["regulariser"]
        return total, terms, state

    def code(self, params: Tree, state: Tree, x: Array) -> Array:
        return self.gaussian(params, "nested_encoder", self.gaussian(params, "encoder", x)[0])[0]

    def decodings(self, params: Tree, state: Tree, x: Array) -> dict[str, Array]:
        partner = self.apply(params, "nested_decoder", self.code(params, state, x))
        return super().decodings(params, state, x) | {"shared": self.apply(params, "decoder", partner)}
