"""NestedVAE's objective, as pure functions of arrays. Equation numbers are those of Vowels et al. (2020)."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fit_jax.nn.kernels import softplus

Likelihood = Literal["bernoulli", "gaussian"]


def same_shape(**arrays: ArrayLike) -> list[Array]:
    """Returns the arguments as floating-point arrays. Raises where broadcasting would hide a mistake."""
    values = [jnp.asarray(value) for value in arrays.values()]
    if len({value.shape for value in values}) > 1:
        shapes = ", ".join(f"{name} {value.shape}" for name, value in zip(arrays, values, strict=True))
        raise ValueError(f"These shapes must be equal: {shapes}.")
    return [value.astype(jnp.result_type(value, float)) for value in values]


def paired(**arrays: ArrayLike) -> list[Array]:
    """As `same_shape`, for codes of both members of B pairs: 2×B×d."""
    values = same_shape(**arrays)
    if values[0].ndim != 3 or len(values[0]) != 2:
        raise ValueError(f"{' and '.join(arrays)} must have shape 2×B×d, not {values[0].shape}.")
    return values


def pair_errors(reconstruction: ArrayLike, codes: Array) -> Array:
    """Checks that there is one reconstruction error for each of the 2×B codes."""
    return same_shape(reconstruction=reconstruction, inputs=codes[..., 0])[0]


def sample(key: Array, mean: Array, log_variance: Array) -> Array:
    """Returns one reparameterised draw from N(mean, exp(log_variance))."""
    return mean + jnp.exp(0.5 * log_variance) * jax.random.normal(key, mean.shape, mean.dtype)


def gaussian_kl(mean: ArrayLike, log_variance: ArrayLike) -> Array:
    """KL(N(μ, v) ‖ N(0, I)) = ½ Σ_j (μ_j² + v_j − ln v_j − 1), the regulariser of equation 5.

    Takes two arrays of shape …×d and returns shape ….
    """
    mean, log_variance = same_shape(mean=mean, log_variance=log_variance)
    return 0.5 * jnp.sum(mean**2 + jnp.expm1(log_variance) - log_variance, axis=-1)


def reconstruction_loss(
    outputs: ArrayLike, inputs: ArrayLike, likelihood: Likelihood = "bernoulli", batch_axes: int = 1
) -> Array:
    """−log p(x|z), the first term of equation 4, summed over all but the first `batch_axes` axes.

    `bernoulli`: Σ softplus(o) − x·o, for logits o and x in [0, 1]. `gaussian`: Σ (o − x)², which is the
    likelihood of variance ½ without its constant. Both arrays have one shape.
    """
    outputs, inputs = same_shape(outputs=outputs, inputs=inputs)
    if likelihood not in ("bernoulli", "gaussian"):
        raise ValueError(f"likelihood must be 'bernoulli' or 'gaussian', not {likelihood!r}.")
    errors = softplus(outputs) - inputs * outputs if likelihood == "bernoulli" else (outputs - inputs) ** 2
    return errors.reshape(*errors.shape[:batch_axes], -1).sum(axis=-1)


def beta_schedule(step: ArrayLike, steps: ArrayLike, peak: ArrayLike = 1.0) -> Array:
    """β(t): linear from 0 to `peak` over the first 30% of `steps`, then linear to a quarter of it."""
    share = jnp.interp(jnp.asarray(step) / steps, jnp.array([0.0, 0.3, 1.0]), jnp.array([0.0, 1.0, 0.25]))
    return jnp.asarray(peak) * share


class NestedVAELoss(NamedTuple):
    """The weighted total, and its terms unweighted: summed over the pair, averaged over the batch."""

    total: Array
    reconstruction: Array
    kl: Array
    nested: Array
    nested_kl: Array


def nested_vae_loss(
    inputs: ArrayLike,
    outputs: ArrayLike,
    mean: ArrayLike,
    log_variance: ArrayLike,
    nested_outputs: ArrayLike,
    nested_mean: ArrayLike,
    nested_log_variance: ArrayLike,
    *,
    codes: ArrayLike | None = None,
    beta: ArrayLike = 1.0,
    nested_beta: ArrayLike = 0.0,
    outer_weight: ArrayLike = 0.5,
    nested_weight: ArrayLike = 0.5,
    likelihood: Likelihood = "bernoulli",
    stop_target_gradient: bool = False,
) -> NestedVAELoss:
    """Equation 7: L = γ·(outer(x_i) + outer(x_j)) + λ·(nested(i→j) + nested(j→i)).

    outer(x) = −log p(x|z) + β·KL(q(z|x) ‖ N(0, I)), and
    nested(i→j) = ‖decoder₂(z_s) − u_j‖² + β_nested·KL(q(z_s|u_i) ‖ N(0, I)).
    Every array starts with the axes 2×B: the member of the pair, then the pair.

    Args:
        inputs: The pairs, 2×B×….
        outputs: The outer decoder's outputs (logits, if Bernoulli), shaped like `inputs`.
        mean: The outer posterior's mean, 2×B×d.
        log_variance: Its log variance, 2×B×d.
        nested_outputs: decoder₂(z_s), 2×B×d. Entry [0] comes from the first members, and is compared
            with the second members' codes.
        nested_mean: The nested posterior's mean, 2×B×k.
        nested_log_variance: Its log variance, 2×B×k.
        codes: u, what the nested encoder read, 2×B×d. By default `mean`.
        beta: β.
        nested_beta: β_nested.
        outer_weight: γ.
        nested_weight: λ. A large one collapses the code unless `stop_target_gradient` is set.
        likelihood: See `reconstruction_loss`.
        stop_target_gradient: Treats u_j as a constant.
    """
    codes = mean if codes is None else codes
    mean, log_variance, guess, codes = paired(
        mean=mean, log_variance=log_variance, nested_outputs=nested_outputs, codes=codes
    )
    shared = paired(nested_mean=nested_mean, nested_log_variance=nested_log_variance)
    targets = jax.lax.stop_gradient(codes) if stop_target_gradient else codes
    terms = same_shape(
        inputs=reconstruction_loss(outputs, inputs, likelihood, batch_axes=2),
        mean=gaussian_kl(mean, log_variance),
        nested_outputs=jnp.sum((guess - targets[::-1]) ** 2, axis=-1),
        nested_mean=gaussian_kl(*shared),
    )
    reconstruction, kl, nested, nested_kl = (term.sum(axis=0).mean() for term in terms)
    total = outer_weight * (reconstruction + beta * kl) + nested_weight * (nested + nested_beta * nested_kl)
    return NestedVAELoss(total, reconstruction, kl, nested, nested_kl)
