"""NestedVAE's linear twin: the directions with the highest ratio of total to within-pair variance.

It works on the principal components of the inputs. If the groups are classes, it is linear discriminant
analysis.
"""

import itertools
import warnings
from typing import NamedTuple

import numpy as np
import scipy

from fit_jax.data.dataset import Dataset
from fit_jax.model import Tree
from nested_vae_jax.pairs.components import fit_components, projected, subsample
from nested_vae_jax.pairs.held_out import PairSplit
from nested_vae_jax.pairs.sampler import drawn_pairs, training_sampler
from nested_vae_jax.pairs.shifts import domain_shifts

_SIZES = (30, 100)  # principal components
_RIDGES = (1e-5, 1e-3, 0.01, 0.1, 1.0)  # of the mean variance within pairs
_SHIFT_WEIGHT = 30.0
_MAX_SHIFT = 0.5  # of a coordinate's variance
_MAX_ROWS, _MAX_PAIRS = 10_000, 50_000


class Twin(NamedTuple):
    """A fitted twin: its `weights`, and the codes of the `held` rows from a fit that left their pairs out.

    The weights of the `pilot` are as new to the held-out rows as the twin will be to the user's next rows.
    """

    weights: Tree
    held: np.ndarray
    pilot: Tree


class _Scatter(NamedTuple):
    """The components' mean and covariance, their covariance within pairs, and that of the domains' shifts."""

    mean: np.ndarray
    total: np.ndarray
    within: np.ndarray
    shifts: np.ndarray

    def directions(self, size: int, ridge: float, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the affine map to the most shared directions, each scaled to a variance of 1."""
        total, within, shifts = (matrix[:size, :size] for matrix in self[1:])
        unit = (within.trace() + 1e-6 * total.trace() + 1e-12) / size
        slope = scipy.linalg.eigh(total, within + _SHIFT_WEIGHT * shifts + ridge * unit * np.eye(size))[1]
        slope = slope[:, ::-1][:, :width]
        slope = slope * np.sign(slope[np.abs(slope).argmax(axis=0), np.arange(slope.shape[1])])
        slope = slope / np.sqrt(np.sum(slope * (total @ slope), axis=0).clip(0) + 1e-12)
        # With few columns, even the least shared directions are taken, and they hold the domain.
        slope = slope * (np.sum(slope * (shifts @ slope), axis=0) < _MAX_SHIFT)
        slope = np.pad(slope, ((0, len(self.mean) - size), (0, width - slope.shape[1])))
        return slope, -self.mean @ slope


def sampled_pairs(data: Dataset, seed: int) -> np.ndarray:
    """Returns a 2×P sample of the training pairs."""
    count = _MAX_PAIRS if len(data.split.train) <= _MAX_ROWS else _MAX_ROWS
    if data.pairs is not None:
        return data.pairs[subsample(np.arange(len(data.pairs)), count, seed)].T
    with warnings.catch_warnings(action="ignore"):  # Groups without a pair are named elsewhere.
        sampler = training_sampler(data.groups, data.domains, data.split.train)
    return drawn_pairs(sampler, seed, count)


def _scatter(data: Dataset, components: Tree, seed: int) -> _Scatter:
    """Estimates the scatter matrices from a sample of the pairs.

    If the user gave pairs but no domains, their first and second members count as two domains.
    """
    pairs = sampled_pairs(data, seed)
    rows = np.union1d(pairs, subsample(data.split.train, _MAX_ROWS, seed))
    z = projected(components, data.values[0], rows)
    differences = np.subtract(*z[np.searchsorted(rows, pairs)])
    shifts = np.zeros_like(differences)
    if data.domains is not None:
        shifts = np.subtract(*domain_shifts(differences, data.domains[pairs])[data.domains[pairs]])
    elif data.pairs is not None:
        shifts += differences.mean(axis=0)
    mean, count = z.mean(axis=0), 2 * len(differences)
    total = (z - mean).T @ (z - mean) / len(z)
    return _Scatter(mean, total, differences.T @ differences / count, shifts.T @ shifts / count)


def fit_twin(data: Dataset, pair_split: PairSplit, width: int, seed: int) -> Twin:
    """Fits the twin. Held-out pairs choose the number of components, the ridge penalty and the scales."""
    components = fit_components(data.values[0], data.split.train, max(_SIZES))
    pilot, held, tried = _scatter(pair_split.rest, components, seed), pair_split.held, []
    z = projected(components, data.values[0], held.rows)
    for size, ridge in itertools.product(sorted({min(size, z.shape[1]) for size in _SIZES})[::-1], _RIDGES):
        slope, offset = pilot.directions(size, ridge, width)
        scales = held.scales(codes := z @ slope + offset)
        tried.append((held.error(codes * scales), size, ridge, scales, codes * scales))
    _, size, ridge, scales, codes = min(tried, key=lambda each: each[0])

    def weights(own: Dataset, components: Tree) -> Tree:
        slope, offset = _scatter(own, components, seed).directions(
            min(size, components["axes"].shape[1]), ridge, width
        )
        axes = np.float32(components["axes"] @ slope * scales)
        return {"mean": components["mean"], "axes": axes, "offset": offset * scales}

    rest = pair_split.rest
    # Components that have seen a group spread it further than they will spread new groups.
    blind = (
        fit_components(data.values[0], rest.split.train, max(_SIZES)) if pair_split.by_group else components
    )
    return Twin(weights(data, components), codes, weights(rest, blind))


def twin_codes(weights: Tree, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the codes of those rows of the encoded inputs `x`."""
    return projected(weights, x, rows) + weights["offset"]
