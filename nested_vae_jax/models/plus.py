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

from fit_jax.data.dataset import Dataset
from fit_jax.model import Trial, Weights
from fit_jax.nn.functions import moving_average
from fit_jax.nn.layers import MLP
from nested_vae_jax.domains.fitting import can_correct, fit_correction
from nested_vae_jax.losses.canonical import PairMoments, shared_coordinates, unwhiten
from nested_vae_jax.losses.plus import nested_vae_plus_loss
from nested_vae_jax.losses.published import beta_schedule, gaussian_sample
from nested_vae_jax.models import evidence
from nested_vae_jax.models.denoising import Denoising
from nested_vae_jax.models.nested import Beta, NestedHidden
from nested_vae_jax.models.neural import Losses, Tree
from nested_vae_jax.models.read_out import fit_read_out, read_out
from nested_vae_jax.models.twin import sampled_pairs
from nested_vae_jax.pairs.held_out import PairSplit, split_pairs
from sweep_jax import Result, Run

_PART_VALUES = 2**24


class NestedPlus(Denoising):
    """Our version of NestedVAE. Its network's code is the nested mean, projected by `shared_coordinates`.

    That projection uses running moments from training. A linear `read_out` of the code is then fitted on
    held-out pairs. For a user's own vectors in several domains it also fits a `Correction`, whose linear code
    takes the network's place if the pairs were found.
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

    strength: Annotated[float, "Higher mixes the domains more, and lower keeps more of each.", "[0, 4]"] = 1.0

    code_settings = ("plus_cutoff", "plus_resolution")
    revision = 2

    def prepare(self, trial: Trial) -> PairSplit:
        return split_pairs(trial.data, trial.seed)

    def runs(self, trial: Trial) -> list[Run]:
        """Returns the run that trains without the held-out rows.

        Holding out whole groups would cost too much data. In that case the main run trains on everything, and
        a second pilot run trains without those groups. There is no run if the pairs were found, and no
        labels could show the network to be better.
        """
        data, pair_split, steps = trial.data, trial.prepared, self.steps // self.epochs
        if not self._needs_network(data) and can_correct(data) and not len(evidence.judges(data, pair_split)):
            return []
        parts = {trial.name: pair_split.rest}
        if pair_split.by_group:
            parts = {trial.name: trial.data, f"{trial.name};pilot=1": pair_split.rest}
        return [self.run(name, trial, self.batches(data, trial.seed, steps)) for name, data in parts.items()]

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        data, held = trial.data, trial.prepared.held
        if not can_correct(data):
            return self._with_read_out(trial, results)
        (x,), pairs = data.values, sampled_pairs(data, trial.seed)
        correction = fit_correction(data, pairs, self.width, self.strength, trial.seed)
        linear, offsets = (
            functools.partial(correction.codes, x, domains=data.domains),
            {"correction": correction.stored()},
        )
        if results:
            params, state = weights = self._with_read_out(trial, results)
            plain, state = functools.partial(self.codes, weights, x), state | offsets
            if self._needs_network(data) or evidence.labels_favour(plain, linear, data, trial.prepared):
                first = params, state | {"corrects_inputs": np.array(True)}
                corrected = functools.partial(self.codes_in, first, x, domains=data.domains)
                return (
                    first
                    if evidence.offsets_help(plain, corrected, correction, data, held)
                    else (params, state)
                )
        return {}, offsets | {"threshold": np.array(held.threshold(linear(held.rows)))}

    def _needs_network(self, data: Dataset) -> bool:
        """Returns whether the network is used without a test. It is, unless the pairs were found."""
        asked_for = self.problem.network or self.problem.decoder or self.plus_resolution or not self.plus_twin
        return bool(asked_for) or not (data.pairs_are_found and can_correct(data))

    def _with_read_out(self, trial: Trial, results: Sequence[Result]) -> Weights:
        (params, state), (x,) = super().fit(trial, results), trial.data.values
        final, pilot = (
            functools.partial(self.codes, (r.params, r.state), x) for r in (results[0], results[-1])
        )
        # Neighbours are found in the twin's own components, so they cannot judge it.
        searched = trial.data.pairs_are_found and trial.data.domains is not None
        with_twin = self.plus_twin and not self.plus_resolution and not searched
        fitted = fit_read_out(final, pilot, trial.data, trial.prepared, trial.seed, with_twin)
        return params, state | {"read_out": fitted}

    def codes(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.codes_in(weights, x, rows, None)

    def codes_in(
        self, weights: Weights, x: np.ndarray, rows: np.ndarray, domains: np.ndarray | None
    ) -> np.ndarray:
        (params, state), correction = weights, self.correction(weights)
        if correction and not params:
            return correction.codes(x, rows, domains)
        if correction and "corrects_inputs" in state:
            plain = params, {name: state[name] for name in state.keys() - {"corrects_inputs"}}
            parts = np.array_split(rows, min(len(rows) * x[:1].size // _PART_VALUES + 1, len(rows)))
            inputs = (x[part] - correction.effects(x, part, domains) for part in parts)
            return np.concatenate([self.codes(plain, each, np.arange(len(each))) for each in inputs])
        network = functools.partial(super().codes, weights, x)
        # Models of format 1 have no read-out.
        return read_out(state["read_out"], network, x, rows) if "read_out" in state else network(rows)

    def code_source(self, weights: Weights) -> str:
        if "twin" not in (fitted := weights[1].get("read_out", {})):
            return "network" if weights[0] else "linear"
        return "both" if fitted["map"][: self.width].any() else "linear"

    def decoded(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        correction = None if weights[0] else self.correction(weights)
        return correction.decoded(x, rows) if correction else super().decoded(weights, x, rows)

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
        noisy, state = self.noisy(state, x, keys[2], step, self.plus_dropout)
        mean, log_variance = self.gaussian(params, "encoder", noisy, 2)
        shared = self.gaussian(params, "nested_encoder", mean, 2)
        terms = nested_vae_plus_loss(
            self.errors(params, gaussian_sample(keys[0], mean, log_variance), x),
            mean,
            log_variance,
            self.apply(params, "nested_decoder", gaussian_sample(keys[1], *shared), 2),
            *shared,
            data_variance=state["spread"] ** 2 * x[0, 0].size,
            beta=beta_schedule(step, self.steps, self.beta),
            outer_weight=self.plus_outer_weight,
            agreement_weight=self.plus_agreement,
            bottleneck=self.plus_bottleneck,
            weights=weights,
        )._asdict()
        for name, codes in {"outer": mean, "shared": shared[0]}.items():
            state = state | {
                name: moving_average(state[name], PairMoments.of(codes, weights)._asdict(), step)
            }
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
