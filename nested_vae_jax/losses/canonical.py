"""The linear algebra of `nested_vae_plus`: whitening, and the directions on which pairs agree."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

_RIDGE = 1e-3  # of the mean variance, added to every direction's
_NEWTON_STEPS = 19  # enough for that ridge, up to a width of 256


def _ridged(covariance: Array) -> Array:
    width = len(covariance)
    return covariance + (_RIDGE * jnp.trace(covariance) / width + 1e-12) * jnp.eye(width)


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


def _weighted(codes: Array, weights: ArrayLike | None) -> Array:
    """Scales …×B×d codes by B weights, which are first brought to a mean of 1."""
    if weights is None:
        return codes
    weights = jnp.asarray(weights)
    return codes * (weights / jnp.where(weights.any(), weights.mean(), 1))[:, None]


def whiten(codes: Array, weights: ArrayLike | None = None) -> Array:
    """Centres …×B×d codes, and gives them the identity as their covariance under any B weights.

    The inverse root comes from Newton–Schulz steps. They are only matrix products, so the gradient stays
    finite where eigenvalues coincide, and a vmapped step makes no LAPACK call.
    """
    width = codes.shape[-1]
    centred = codes.reshape(-1, width) - _weighted(codes, weights).reshape(-1, width).mean(axis=0)
    counted = _weighted(centred.reshape(codes.shape), weights).reshape(-1, width)
    covariance = _ridged(_product(counted.T, centred) / len(centred))
    scale, identity = jnp.trace(covariance), jnp.eye(len(covariance))

    def newton(roots: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        root, inverse = roots
        update = 1.5 * identity - 0.5 * _product(inverse, root)
        return (_product(root, update), _product(update, inverse)), None

    (_, inverse), _ = jax.lax.scan(newton, (covariance / scale, identity), length=_NEWTON_STEPS)
    return (_product(centred, inverse) * jax.lax.rsqrt(scale)).reshape(codes.shape)


class PairMoments(NamedTuple):
    """The mean of a code, its covariance, and its covariance with the partner's."""

    mean: Array
    covariance: Array
    cross: Array

    @classmethod
    def of(cls, codes: Array, weights: ArrayLike | None = None) -> "PairMoments":
        """Computes the moments of a batch of codes, 2×B×d, under any weights of its B pairs."""
        mean = _weighted(codes, weights).mean(axis=(0, 1))
        own, partner = (array.reshape(-1, len(mean)) - mean for array in (codes, codes[::-1]))
        counted = _weighted(own.reshape(codes.shape), weights).reshape(own.shape)
        return cls(mean, _product(counted.T, own) / len(own), _product(counted.T, partner) / len(own))


def unwhiten(codes: Array, moments: PairMoments) -> Array:
    """Undoes `whiten` for N×d codes that had these moments."""
    variances, axes = jnp.linalg.eigh(_ridged(moments.covariance))
    return moments.mean + _product(codes, _product(axes * jnp.sqrt(variances), axes.T))


def shared_coordinates(codes: Array, moments: PairMoments, cutoff: ArrayLike, resolution: ArrayLike) -> Array:
    """Projects N×d codes on their canonical directions, in falling order of the correlation ρ in pairs.

    Each coordinate has a variance of 1, is rounded to `resolution` times √(1 − ρ), which is its deviation
    within a group, and is then scaled by ρ. Those with ρ below `cutoff` times the largest are zero.
    """
    variances, axes = jnp.linalg.eigh(_ridged(moments.covariance))
    whitening = axes * jax.lax.rsqrt(variances)
    correlations, directions = jnp.linalg.eigh(_product(whitening.T, _product(moments.cross, whitening)))
    correlations, directions = correlations[::-1].clip(0, 1), _product(whitening, directions[:, ::-1])
    # An eigenvector's sign differs between devices unless it is fixed.
    directions *= jnp.sign(directions[jnp.abs(directions).argmax(axis=0), jnp.arange(len(directions))])
    coordinates = _product(codes - moments.mean, directions)
    step = resolution * jnp.sqrt(1 - correlations)
    rounded = jnp.where(step > 0, jnp.round(coordinates / jnp.where(step > 0, step, 1)) * step, coordinates)
    return rounded * jnp.where(correlations >= cutoff * correlations[0], correlations, 0)
