"""NestedVAE's objective, as pure functions of arrays, rebuilt from the prose of Vowels et al. (2020)."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fit_jax.nn.kernels import softplus

Likelihood = Literal["bernoulli", "gaussian"]

_ROUNDING = 1e-5  # Resizing an image can take a pixel this far beyond [0, 1].


def same_shape(**arrays: ArrayLike) -> list[Array]:
    """Returns the arguments as floating-point arrays, and raises `ValueError` if their shapes differ."""
    values = [jnp.asarray(value) for value in arrays.values()]
    if len({value.shape for value in values}) > 1:
        shapes = ", ".join(f"{name} {value.shape}" for name, value in zip(arrays, values, strict=True))
        raise ValueError(f"These shapes must be equal: {shapes}.")
    return [value.astype(jnp.result_type(value, float)) for value in values]


def paired(**arrays: ArrayLike) -> list[Array]:
    """Works as `same_shape`, and also requires the shape 2×B×d: the codes of both members of B pairs."""
    values = same_shape(**arrays)
    if values[0].ndim != 3 or len(values[0]) != 2:
        raise ValueError(f"{' and '.join(arrays)} must have shape 2×B×d, not {values[0].shape}.")
    return values


def pair_errors(reconstruction: ArrayLike, codes: Array) -> Array:
    """Checks that there is one reconstruction error for each of the 2×B codes."""
    return same_shape(reconstruction=reconstruction, inputs=codes[..., 0])[0]


def pair_mean(values: Array, weights: ArrayLike | None) -> Array:
    """Returns the mean of …×B values, each times its pair's weight."""
    if weights is None:
        return values.mean()
    if jnp.shape(weights) != values.shape[-1:]:
        raise ValueError(f"weights must have shape {values.shape[-1:]}, not {jnp.shape(weights)}.")
    return jnp.mean(jnp.asarray(weights) * values)


def gaussian_sample(key: Array, mean: ArrayLike, log_variance: ArrayLike) -> Array:
    """Draws from a diagonal Gaussian so that gradients reach its parameters (the reparameterised draw).

        z = μ + √v · ε,   with ε ~ N(0, I)

    Args:
        key: A JAX random key.
        mean: The means μ, of any shape.
        log_variance: The logarithms of the variances v, of the same shape.

    Returns:
        One draw, in that shape.

    Examples:
        >>> import jax
        >>> from nested_vae_jax import gaussian_sample
        >>> float(jax.grad(gaussian_sample, argnums=1)(jax.random.key(0), 2.0, 0.0))
        1.0
    """
    mean, log_variance = same_shape(mean=mean, log_variance=log_variance)
    return mean + jnp.exp(0.5 * log_variance) * jax.random.normal(key, mean.shape, mean.dtype)


def gaussian_kl(mean: ArrayLike, log_variance: ArrayLike) -> Array:
    """Computes the KL divergence of a diagonal Gaussian from the standard normal distribution.

        KL(N(μ, v) ‖ N(0, I)) = ½ Σ_j (μ_j² + v_j − ln v_j − 1)

    Args:
        mean: The means μ, of shape …×d.
        log_variance: The logarithms of the variances v, of the same shape.

    Returns:
        The divergence, summed over the last axis.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import gaussian_kl
        >>> gaussian_kl(jnp.array([[0.0, 0.0], [1.0, 2.0]]), jnp.zeros((2, 2))).tolist()
        [0.0, 2.5]
    """
    mean, log_variance = same_shape(mean=mean, log_variance=log_variance)
    return 0.5 * jnp.sum(mean**2 + jnp.expm1(log_variance) - log_variance, axis=-1)


def reconstruction_loss(
    outputs: ArrayLike, inputs: ArrayLike, likelihood: Likelihood = "bernoulli", batch_axes: int = 1
) -> Array:
    """Computes the reconstruction error −log p(x|z) of a VAE.

        bernoulli:  Σ softplus(o) − x·o      for logits o, and x in [0, 1]
        gaussian:   Σ (o − x)²               a Gaussian of variance ½, without its constant

    Args:
        outputs: The decoder's outputs o.
        inputs: The inputs x, of the same shape. For `bernoulli`, a value outside [0, 1] makes its error NaN.
        likelihood: `bernoulli` or `gaussian`.
        batch_axes: The number of leading axes to keep. The error is summed over all the others.

    Returns:
        One error for each input, in the shape of the first `batch_axes` axes.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import reconstruction_loss
        >>> reconstruction_loss(jnp.zeros((2, 3, 3)), jnp.ones((2, 3, 3)), "gaussian").tolist()
        [9.0, 9.0]
    """
    outputs, inputs = same_shape(outputs=outputs, inputs=inputs)
    if likelihood not in ("bernoulli", "gaussian"):
        raise ValueError(f"likelihood must be 'bernoulli' or 'gaussian', not {likelihood!r}.")
    if likelihood == "bernoulli":  # Outside [0, 1] the loss has no lower bound, and jitted code cannot raise.
        inputs = jnp.where(jnp.abs(inputs - 0.5) <= 0.5 + _ROUNDING, inputs, jnp.nan)
    errors = softplus(outputs) - inputs * outputs if likelihood == "bernoulli" else (outputs - inputs) ** 2
    return errors.reshape(*errors.shape[:batch_axes], -1).sum(axis=-1)


def beta_schedule(step: ArrayLike, steps: ArrayLike, peak: ArrayLike = 1.0) -> Array:
    """Computes the weight β of the KL divergence at a training step.

    It rises linearly from 0 to `peak` over the first 30% of the steps, and then falls linearly to a quarter
    of `peak`. The paper gives only this shape, so the numbers are ours.

    Args:
        step: The current step.
        steps: The total number of steps.
        peak: The largest weight.

    Returns:
        The weight at that step.

    Examples:
        >>> from nested_vae_jax import beta_schedule
        >>> [round(float(beta_schedule(step, 100, peak=4.0)), 3) for step in (0, 30, 100)]
        [0.0, 4.0, 1.0]
    """
    share = jnp.interp(jnp.asarray(step) / steps, jnp.array([0.0, 0.3, 1.0]), jnp.array([0.0, 1.0, 0.25]))
    return jnp.asarray(peak) * share


class NestedVAELoss(NamedTuple):
    """The result of `nested_vae_loss`. Each term is summed over a pair and averaged over the batch.

    Attributes:
        total: The weighted sum of the terms, which is the loss to minimise.
        reconstruction: The outer VAE's reconstruction error, unweighted.
        kl: The outer VAE's KL divergence, unweighted.
        nested: The squared error of predicting the partner's code, unweighted.
        nested_kl: The nested VAE's KL divergence, unweighted.
    """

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
    weights: ArrayLike | None = None,
) -> NestedVAELoss:
    """Computes the published loss of NestedVAE.

    An outer VAE encodes both members of a pair (x_i, x_j) as u_i and u_j. A nested VAE encodes u_i as z_s,
    and must predict u_j from that. So z_s keeps only what the members share. Our copy of the paper lacks its
    equations, so we rebuilt these from its prose:

        L           = γ·(outer(x_i) + outer(x_j)) + λ·(nested(i→j) + nested(j→i))
        outer(x)    = −log p(x|z) + β·KL(q(z|x) ‖ N(0, I))
        nested(i→j) = ‖decoder₂(z_s) − u_j‖² + β_nested·KL(q(z_s|u_i) ‖ N(0, I))

    Every array starts with the axes 2×B: first the member of the pair, and then the B pairs of the batch.

    Args:
        inputs: The pairs, of shape 2×B×….
        outputs: The outer decoder's outputs, in the shape of `inputs`. For `bernoulli` they are logits.
        mean: The mean of the outer posterior, of shape 2×B×d.
        log_variance: The log variance of the outer posterior, of shape 2×B×d.
        nested_outputs: The nested decoder's outputs decoder₂(z_s), of shape 2×B×d. Entry [0] is computed from
            the first members, and is compared with the codes of the second members.
        nested_mean: The mean of the nested posterior, of shape 2×B×k.
        nested_log_variance: The log variance of the nested posterior, of shape 2×B×k.
        codes: The codes u that the nested encoder was given, of shape 2×B×d. The default is `mean`.
        beta: β, the weight of the outer KL divergence.
        nested_beta: β_nested, the weight of the nested KL divergence.
        outer_weight: γ, the weight of the outer VAE.
        nested_weight: λ, the weight of the nested VAE. A large value collapses the code to a constant, unless
            `stop_target_gradient` is set.
        likelihood: `bernoulli` or `gaussian`, as in `reconstruction_loss`.
        stop_target_gradient: Whether to treat the target u_j as a constant.
        weights: The weight of each of the B pairs. They are not normalised, so they should average about 1.

    Returns:
        The weighted `total` and its four terms, each a scalar.

    Raises:
        ValueError: If the shapes do not match. Nothing is broadcast.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import nested_vae_loss
        >>> x, outer, nested = jnp.ones((2, 8, 5)), jnp.zeros((2, 8, 3)), jnp.zeros((2, 8, 2))
        >>> terms = nested_vae_loss(x, 0 * x, outer, outer, outer + 1, nested, nested, likelihood="gaussian")
        >>> float(terms.reconstruction), float(terms.nested), float(terms.total)
        (10.0, 6.0, 8.0)
    """
    codes = mean if codes is None else codes
    mean, log_variance, predicted, codes = paired(
        mean=mean, log_variance=log_variance, nested_outputs=nested_outputs, codes=codes
    )
    shared = paired(nested_mean=nested_mean, nested_log_variance=nested_log_variance)
    targets = jax.lax.stop_gradient(codes) if stop_target_gradient else codes
    terms = same_shape(
        inputs=reconstruction_loss(outputs, inputs, likelihood, batch_axes=2),
        mean=gaussian_kl(mean, log_variance),
        nested_outputs=jnp.sum((predicted - targets[::-1]) ** 2, axis=-1),
        nested_mean=gaussian_kl(*shared),
    )
    reconstruction, kl, nested, nested_kl = (pair_mean(term.sum(axis=0), weights) for term in terms)
    total = outer_weight * (reconstruction + beta * kl) + nested_weight * (nested + nested_beta * nested_kl)
    return NestedVAELoss(total, reconstruction, kl, nested, nested_kl)
