"""Our recipe for NestedVAE. docs/nested-vae-plus.md gives the reason for each part."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from fit_jax.model import Trial, Weights
from fit_jax.nn.functions import moving_average
from fit_jax.nn.layers import MLP
from nested_vae_jax.canonical import PairMoments, shared_coordinates, unwhiten, whiten
from nested_vae_jax.denoising import Denoising
from nested_vae_jax.held_out import split_pairs
from nested_vae_jax.losses import beta_schedule, gaussian_kl, pair_errors, paired, sample
from nested_vae_jax.model import Losses, Tree
from nested_vae_jax.nested import Beta, NestedHidden
from nested_vae_jax.read_out import fit_read_out, read_out
from sweep_jax import Result, Run


class NestedVAEPlusLoss(NamedTuple):
    """The weighted total, and each term unweighted. For `explained` and `agreement`, higher is better."""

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
    """Computes the loss of `nested_vae_plus`, our form of the NestedVAE paper's equation 7.

    Each term is measured against the variance of what it predicts, so the weights need no tuning for the size
    of the input, and shrinking the code gains nothing. Below, w is the outer means whitened over the batch,
    i and j are the members of a pair, and ⟨·⟩ is the mean over the pairs and their members.

        L = γ·⟨R + β·K⟩/V − E − α·A + b·max(E, 0)·⟨K_nested⟩
        E = ⟨‖w_j‖² − ‖decoder₂(z_s) − w_j‖²⟩
        A = ⟨w_i·w_j⟩

    K and K_nested are the KL divergences of the outer and nested posteriors. E counts the dimensions of the
    partner that the nested code explains, and A sums the correlations of the two outer codes. No gradient
    passes through the E that weights K_nested.

    Args:
        reconstruction: R, the `reconstruction_loss` of each input, of shape 2×B for B pairs.
        mean: The mean of the outer posterior, of shape 2×B×d. Whitening needs 2B to be well above d.
        log_variance: The log variance of the outer posterior, of shape 2×B×d.
        nested_outputs: The nested decoder's outputs decoder₂(z_s), of shape 2×B×d. Entry [0] is computed from
            the first members, and is compared with the second members.
        nested_mean: The mean of the nested posterior, of shape 2×B×k.
        nested_log_variance: The log variance of the nested posterior, of shape 2×B×k.
        data_variance: V, the variance of the inputs summed over their features. It is a scalar.
        beta: β, the weight of the outer KL divergence.
        outer_weight: γ, the weight of the outer VAE.
        agreement_weight: α, the weight of the agreement between the outer codes.
        bottleneck: b, the weight of the nested KL divergence.

    Returns:
        A named tuple of scalars: the weighted `total`, and the unweighted terms `reconstruction`, `kl`,
        `explained` (E), `agreement` (A) and `nested_kl`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import nested_vae_plus_loss
        >>> mean = jnp.array([[[1.0], [-1.0]]] * 2)  # The members of each pair agree exactly.
        >>> zeros = jnp.zeros_like(mean)
        >>> terms = nested_vae_plus_loss(jnp.zeros((2, 2)), mean, zeros, mean, zeros, zeros, 1.0)
        >>> print(f"{terms.explained:.1f} {terms.agreement:.1f}")
        1.0 1.0
    """
    mean, log_variance, guess = paired(mean=mean, log_variance=log_variance, nested_outputs=nested_outputs)
    shared = paired(nested_mean=nested_mean, nested_log_variance=nested_log_variance)
    if jnp.ndim(data_variance):
        raise ValueError(f"data_variance must be a scalar, not of shape {jnp.shape(data_variance)}.")
    errors, kl = pair_errors(reconstruction, mean).mean(), gaussian_kl(mean, log_variance).mean()
    nested_kl = pair_errors(gaussian_kl(*shared), mean).mean()
    partners = whiten(mean)[::-1]
    explained = jnp.sum(partners**2 - (guess - partners) ** 2, axis=-1).mean()
    agreement = jnp.sum(partners[0] * partners[1], axis=-1).mean()
    outer = outer_weight * (errors + beta * kl) / data_variance
    compression = bottleneck * jax.lax.stop_gradient(jax.nn.relu(explained)) * nested_kl
    total = outer - explained - agreement_weight * agreement + compression
    return NestedVAEPlusLoss(total, errors, kl, explained, agreement, nested_kl)


class NestedPlus(Denoising):
    """Our version of NestedVAE. Its network's code is the nested mean, projected by `shared_coordinates`.

    That projection uses running moments from training. A linear `read_out` of the code is then fitted on
    held-out pairs. An older saved recipe has no read-out, and trains on all pairs.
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

    def recipe(self) -> dict[str, Any]:
        return super().recipe() | ({} if self.config.get("recipe") is not None else {"read_out": 1})

    def runs(self, trial: Trial) -> list[Run]:
        """Returns the run that trains without the held-out rows.

        Holding out whole groups would cost too much data. In that case the main run trains on everything, and
        a second pilot run trains without those groups.
        """
        if "read_out" not in self.recipe():
            return super().runs(trial)
        pair_split, steps = split_pairs(trial.data, trial.seed), self.steps // self.epochs
        parts = {trial.name: pair_split.rest}
        if pair_split.by_group:
            parts = {trial.name: trial.data, f"{trial.name};pilot=1": pair_split.rest}
        return [self.run(name, trial, self.batches(data, trial.seed, steps)) for name, data in parts.items()]

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        params, state = super().fit(trial, results)
        if "read_out" not in self.recipe():
            return params, state
        (x,), seed = trial.data.values, trial.seed
        final, pilot = (
            functools.partial(self.codes, (r.params, r.state), x) for r in (results[0], results[-1])
        )
        # Neighbours are found in the twin's own components, so they cannot judge it.
        searched = trial.data.pairs_are_found and trial.data.domains is not None
        with_twin = self.plus_twin and not self.plus_resolution and not searched
        fitted = fit_read_out(final, pilot, trial.data, split_pairs(trial.data, seed), seed, with_twin)
        return params, state | {"read_out": fitted}

    def codes(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        state = dict(weights[1])
        fitted = state.pop("read_out", None)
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
