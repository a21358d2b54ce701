"""Our recipe for NestedVAE. docs/nested-vae-plus.md gives the reason for each part."""

import functools
from collections.abc import Sequence
from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from fit_jax.model import Trial, Weights
from fit_jax.nn.functions import moving_average
from fit_jax.nn.layers import MLP
from nested_vae_jax.losses.canonical import PairMoments, shared_coordinates, unwhiten
from nested_vae_jax.losses.plus import nested_vae_plus_loss
from nested_vae_jax.losses.published import beta_schedule, sample
from nested_vae_jax.models.denoising import Denoising
from nested_vae_jax.models.nested import Beta, NestedHidden
from nested_vae_jax.models.neural import Losses, Tree
from nested_vae_jax.models.read_out import fit_read_out, read_out
from nested_vae_jax.pairs.held_out import PairSplit, split_pairs
from sweep_jax import Result, Run


class NestedPlus(Denoising):
    """Our version of NestedVAE. Its network's code is the nested mean, projected by `shared_coordinates`.

    That projection uses running moments from training. A linear `read_out` of the code is then fitted on
    held-out pairs.
    """

    plus_latent: Annotated[int, "The width of the outer and the shared code.", "[1, 256]"] = 16
    nested_hidden: NestedHidden = (64, 64)
    beta: Beta = 1.0
    plus_dropout: Annotated[float, "The share of input values that is dropped.", "[0, 1)"] = 0.3
    plus_weight_decay: Annotated[float, "AdamW's weight decay."] = 0.5
    plus_outer_weight: Annotated[float, "γ, the weight of the outer VAE."] = 1.0
    plus_agreement: Annotated[float, "α, the weight of the outer codes' agreement."] = 0.3
    plus_bottleneck: Annotated[float, "b, the weight of the nested KL divergence."] = 0.01
    plus_cutoff: Annotated[float, "Drops directions below this share of the top correlation.", "[0, 1]"] = 0.5
    plus_resolution: Annotated[float, "To forget more, rounds to this many within-group deviations."] = 0.0
    plus_twin: Annotated[bool, "Lets the linear twin into the code, where held-out pairs favour that."] = True

    code_settings = ("plus_cutoff", "plus_resolution")

    def prepare(self, trial: Trial) -> PairSplit:
        return split_pairs(trial.data, trial.seed)

    def runs(self, trial: Trial) -> list[Run]:
        """Returns the run that trains without the held-out rows.

        Holding out whole groups would cost too much data. In that case the main run trains on everything, and
        a second pilot run trains without those groups.
        """
        pair_split, steps = trial.prepared, self.steps // self.epochs
        parts = {trial.name: pair_split.rest}
        if pair_split.by_group:
            parts = {trial.name: trial.data, f"{trial.name};pilot=1": pair_split.rest}
        return [self.run(name, trial, self.batches(data, trial.seed, steps)) for name, data in parts.items()]

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        params, state = super().fit(trial, results)
        (x,), seed = trial.data.values, trial.seed
        final, pilot = (
            functools.partial(self.codes, (r.params, r.state), x) for r in (results[0], results[-1])
        )
        # Neighbours are found in the twin's own components, so they cannot judge it.
        searched = trial.data.pairs_are_found and trial.data.domains is not None
        with_twin = self.plus_twin and not self.plus_resolution and not searched
        fitted = fit_read_out(final, pilot, trial.data, trial.prepared, seed, with_twin)
        return params, state | {"read_out": fitted}

    def codes(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        state = dict(weights[1])
        fitted = state.pop("read_out", None)  # Models of format 1 have none.
        network = functools.partial(super().codes, (weights[0], state), x)
        return network(rows) if fitted is None else read_out(fitted, network, x, rows)

    @property
    def width(self) -> int:
        return self.plus_latent

    def modules(self) -> dict[str, tuple[nn.Module, int | None]]:
        hidden = self.nested_hidden
        return super().modules() | {
            "nested_encoder": (MLP(hidden, 2 * self.width), self.width),
            "nested_decoder": (MLP(hidden[::-1], self.width), self.width),
        }

    def initial_state(self) -> Tree:
        moments = PairMoments.of(jnp.zeros((2, 1, self.width)))._asdict()
        return super().initial_state() | {"outer": moments, "shared": moments}

    def optimizer(self) -> optax.GradientTransformation:
        return self.adamw(self.plus_weight_decay)

    def loss(self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array) -> Losses:
        keys = jax.random.split(key, 3)
        noisy, state = self.noisy(state, x, keys[2], step, self.plus_dropout)
        mean, log_variance = self.gaussian(params, "encoder", noisy, 2)
        shared = self.gaussian(params, "nested_encoder", mean, 2)
        terms = nested_vae_plus_loss(
            self.errors(params, sample(keys[0], mean, log_variance), x),
            mean,
            log_variance,
            self.apply(params, "nested_decoder", sample(keys[1], *shared), 2),
            *shared,
            data_variance=state["spread"] ** 2 * x[0, 0].size,
            beta=beta_schedule(step, self.steps, self.beta),
            outer_weight=self.plus_outer_weight,
            agreement_weight=self.plus_agreement,
            bottleneck=self.plus_bottleneck,
        )._asdict()
        for name, codes in {"outer": mean, "shared": shared[0]}.items():
            state = state | {name: moving_average(state[name], PairMoments.of(codes)._asdict(), step)}
        return terms.pop("total"), terms, state

    def code(self, params: Tree, state: Tree, x: Array) -> Array:
        shared, moments = self._means(params, state, x)[1], PairMoments(**state["shared"])
        return shared_coordinates(shared, moments, self.plus_cutoff, self.plus_resolution)

    def decodings(self, params: Tree, state: Tree, x: Array) -> dict[str, Array]:
        outer, shared = self._means(params, state, x)
        partner = unwhiten(self.apply(params, "nested_decoder", shared), PairMoments(**state["outer"]))
        codes = {"reconstruction": outer, "shared": partner}
        return {name: self.apply(params, "decoder", code) for name, code in codes.items()}

    def _means(self, params: Tree, state: Tree, x: Array) -> tuple[Array, Array]:
        outer = self.gaussian(params, "encoder", self.standardised(state, x))[0]
        return outer, self.gaussian(params, "nested_encoder", outer)[0]
