"""Fits the domains' effects on the columns of the data, given each row's clusters."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nested_vae_jax.domains import kernels, shrinkage
from nested_vae_jax.domains.cells import Cells, Sample
from nested_vae_jax.domains.kernels import ColumnOffsets, Profiles, by_domain, in_blocks, of_domain, summed

_TINY = 1e-9
# A cluster is not pure, so its domains differ a little even in what should be kept. The user's columns lose
# only the local offsets whose variance exceeds this share of the noise's.
_FLOOR = 0.1


def domain_values(x: Any, rows: np.ndarray) -> np.ndarray:
    """Returns flattened rows of one domain. An empty cell was encoded as exactly 0, and gets their mean."""
    values = x[rows].reshape(len(rows), -1)
    filled = values != 0
    return np.where(filled, values, np.float32(values.sum(axis=0, dtype=float) / filled.sum(axis=0).clip(1)))


def _parts(x: Any, rows: np.ndarray, sample: Sample) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yields a domain, the places of some of its rows in the sample, and their flattened values."""
    for domain, places in by_domain(sample.domains, x[:1].size):
        yield domain, places, domain_values(x, rows[places])


def _fit_offsets(
    x: Any, rows: np.ndarray, sample: Sample, cells: Cells, axes: np.ndarray, strength: float
) -> tuple[Profiles, ColumnOffsets]:
    """Fits all but the variances and scales. The columns may be many, so no sum is kept for each cell."""
    (count, clusters), width, covariates = cells.counts.shape, len(axes), sample.covariates
    sums, of_domains = np.zeros((2 * clusters + covariates.shape[1], width)), np.zeros((2, count, width))
    squares, z, centred = np.zeros(width), np.empty((len(rows), axes.shape[1])), np.empty_like(covariates)
    for domain, places, values in _parts(x, rows, sample):
        own = cells.memberships[places]
        trusted, centred[places] = (
            own * cells.trust[domain],
            covariates[places] - own @ cells.covariates[domain],
        )
        part = summed(np.c_[own, trusted, centred[places]], values)
        sums += part
        of_domains[:, domain] += part[: 2 * clusters].reshape(2, clusters, width).sum(axis=1)
        squares += np.square(values).sum(axis=0, dtype=float)
        z[places] = values @ axes
    plain, trusted, products = np.split(sums, [clusters, 2 * clusters])
    effects = np.linalg.solve(centred.T @ covariates + 0.1 * np.eye(len(products)), products)
    counts, totals = cells.trust * cells.counts, cells.counts.sum(axis=0)[:, None] + _TINY
    explained = np.sum(plain**2 / totals, axis=0) + np.sum(effects * products, axis=0)
    apart = of_domains[0] - cells.counts @ (plain / totals)
    explained += np.sum(apart**2 / cells.counts.sum(axis=1, keepdims=True), axis=0)
    variance = np.maximum(squares - explained, 1e-3 * squares) / len(rows)
    held = counts[..., None] * cells.covariates
    by_row = of_domains[1] - held.sum(axis=1) @ effects, trusted - held.sum(axis=0) @ effects
    shifts = shrinkage.overall_offsets(counts, *by_row, variance, sample.strata)
    cell_means, noise = cells.adjusted_means(sample, z)
    local = cells.local_offsets(
        cell_means - (shifts @ axes)[:, None], noise, 1 / max(strength, 1) ** 2, _FLOOR
    )
    weights = cells.counts[..., None]
    removed = cells.counts.T @ shifts + np.sum(weights * local, axis=0) @ axes.T
    means = (plain - removed - np.sum(weights * cells.covariates, axis=0) @ effects) / totals
    # A covariate has a variance of 1, so this is its best linear estimate from a row's residual.
    weighted = effects / (variance + _TINY)
    readers = np.linalg.solve(weighted @ effects.T + np.eye(len(effects)), weighted).T
    offsets = ColumnOffsets(shifts, local, np.ones_like(shifts), sample.domain_means(covariates), 0 * shifts)
    return Profiles(axes, means, np.ones_like(means), variance, effects, readers), offsets


def fit_columns(
    x: Any, rows: np.ndarray, sample: Sample, cells: Cells, axes: np.ndarray, strength: float
) -> tuple[Profiles, ColumnOffsets]:
    """Fits the clusters' profiles, and each domain's offsets and scale, on those `rows` of the inputs."""
    profiles, offsets = _fit_offsets(x, rows, sample, cells, axes, strength)
    of_clusters, of_domains, fourth = map(np.zeros_like, (profiles.means, offsets.shift, profiles.pooled))
    for domain, places, values in _parts(x, rows, sample):
        own = cells.memberships[places]
        squares = in_blocks(kernels.residuals, [values, own], profiles, of_domain(offsets, domain)) ** 2
        of_clusters += summed(own, squares)
        of_domains[domain] += squares.sum(axis=0)
        fourth += np.square(squares).sum(axis=0)
    variances, pooled = (
        of_clusters / (cells.counts.sum(axis=0)[:, None] + _TINY),
        of_domains.sum(0) / len(rows),
    )
    sizes = np.bincount(sample.domains)
    # Fitting a domain's mean took one degree of freedom from its residuals.
    expected = cells.counts @ variances * len(rows) / max(len(rows) - len(sizes), 1)
    scale = shrinkage.scales(of_domains, expected, sizes, fourth / len(rows) / (pooled**2 + _TINY**2))
    scale[np.bincount(sample.strata)[sample.strata] == 1] = 1
    return profiles._replace(variances=variances, pooled=pooled), offsets._replace(scale=scale)
