"""The search for nearest neighbours within a domain and between two, as compiled functions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep_jax.buckets import bucket, padded
from sweep_jax.inference import compiled

NEIGHBOURS = 10

_FAR = 1e6  # the squared distance of padding. Real rows have a length of 1.
_HUB_PENALTY = 0.5


def _squared_distances(a: Array, b: Array, counts: Array) -> Array:
    real = (jnp.arange(len(a)) < counts[0])[:, None] & (jnp.arange(len(b)) < counts[1])
    return jnp.where(real, 2 - 2 * a @ b.T, _FAR)


def _reach(count: Array) -> Array:
    """Returns how many of a domain's rows count as near. A small domain has fewer of each kind."""
    return jnp.clip(count // 5, jnp.clip(count // 2, 1, 3), NEIGHBOURS)


def _smallest(distances: Array) -> tuple[Array, Array]:
    values, places = jax.lax.top_k(-distances, NEIGHBOURS)
    return -values, places


@compiled
def _within(a: Array, counts: Array) -> tuple[Array, Array]:
    distances, places = _smallest(_squared_distances(a, a, counts) + _FAR * jnp.eye(len(a)))
    return jnp.sqrt(distances[:, _reach(counts[0]) - 1].clip(0, 4)), places


@compiled
def _between(a: Array, b: Array, counts: Array) -> tuple[Array, Array, Array]:
    distances, (in_a, in_b) = _squared_distances(a, b, counts), _reach(counts)
    # A row in a dense region is near to everything, so its usual distance is discounted.
    usual = _smallest(distances)[0][:, in_b - 1, None] + _smallest(distances.T)[0][:, in_a - 1]
    adjusted = jnp.where(distances < _FAR, distances - _HUB_PENALTY * usual, _FAR)
    values, places = _smallest(adjusted)
    limits = _smallest(adjusted.T)[0][:, in_a - 1]
    mutual = (values <= limits[places]) & (jnp.arange(NEIGHBOURS) < in_b) & (values < _FAR)
    return mutual, places, jnp.sqrt(jnp.take_along_axis(distances, places, axis=1).clip(0))


def block_size(count: int) -> int:
    """Returns the number of rows to which domains are padded, so that they share their programs."""
    return bucket(count, 64) if count <= 512 else -(-count // 256) * 256


def on_sphere(z: np.ndarray) -> np.ndarray:
    """Returns unit vectors whose distances lie between the rows' Euclidean and cosine distances.

    Cosines ignore a row's overall size, which domains often change, but they tear apart the rows near the
    mean. So the centred rows first get one more coordinate, which is their typical length.
    """
    z = z - z.mean(axis=0)
    lifted = np.c_[z, np.full(len(z), np.sqrt(np.square(z).sum(axis=1).mean()) + 1e-12)]
    return (lifted / np.linalg.norm(lifted, axis=1, keepdims=True)).astype(np.float32)


def neighbourhoods(units: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the radius of each row's neighbourhood in its own domain, and its nearest rows there."""
    count = len(units)
    radii, places = jax.device_get(_within(padded(units, size), np.array([count, count], np.int32)))
    return radii[:count], np.where(places[:count] < count, places[:count], np.arange(count)[:, None])


def mutual_pairs(first: np.ndarray, second: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mutual nearest neighbours of two domains as 2×P places, and their distances."""
    counts = np.array([len(first), len(second)], np.int32)
    mutual, places, distances = jax.device_get(_between(padded(first, size), padded(second, size), counts))
    return np.stack([np.nonzero(mutual)[0], places[mutual]]), distances[mutual]
