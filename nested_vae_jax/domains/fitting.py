"""Fits a `Correction`: the shared code from the pairs, then the clusters, and then the columns' offsets."""

from typing import TypeGuard

import numpy as np
import scipy

from fit_jax.data.dataset import Dataset
from nested_vae_jax.domains.cells import Cells, Sample
from nested_vae_jax.domains.clusters import code_scales, fit_clusters, has_clusters
from nested_vae_jax.domains.columns import fit_columns
from nested_vae_jax.domains.correction import Correction, Signatures
from nested_vae_jax.domains.kernels import place, placed
from nested_vae_jax.pairs.components import COMPONENTS, SHARED_COMPONENTS, fit_components, projected
from nested_vae_jax.pairs.data import DomainData
from nested_vae_jax.pairs.sampler import crosses_domains
from nested_vae_jax.pairs.shifts import domain_shifts, slopes, within_domains

_SHIFT_WEIGHT, _COVARIATE_WEIGHT, _RIDGE = 3.0, 10.0, 0.01
_MIN_SCALE = 0.25
_MAX_CLASSES = 30  # Up to this many given groups are kept as a covariate is.
_MIN_DOMAIN_ROWS = 3


def can_correct(data: Dataset) -> TypeGuard[DomainData]:
    """Returns whether the data has rows of numbers, in two or more domains that are mostly not tiny."""
    if not isinstance(data, DomainData) or data.domains is None:
        return False
    (only,), domains = data.inputs.values(), data.domains[data.split.train]
    sizes = np.bincount(domains)[domains]
    return bool(only.kind != "image" and np.ptp(domains) > 0 and np.median(sizes) >= _MIN_DOMAIN_ROWS)


def _sample(data: DomainData, rows: np.ndarray, numbers: np.ndarray) -> Sample:
    covariates = np.zeros((len(rows), 0)) if data.covariates is None else data.covariates[rows]
    matched = data.matched
    if matched is None:
        matched = crosses_domains(data.groups, data.domains, data.split.train).astype(float)
        if len(classes := np.unique(data.groups[rows])) <= _MAX_CLASSES:
            members = data.groups[rows, None] == classes
            covariates = np.c_[covariates, (members - members.mean(axis=0)) / (members.std(axis=0) + 1e-9)]
    strata = np.zeros(len(numbers), int) if data.strata is None else data.strata[numbers]
    domains = np.searchsorted(numbers, data.domains[rows])
    return Sample(domains, np.unique(strata, return_inverse=True)[1], covariates, matched[rows])


def _shared_directions(
    total: np.ndarray, within: np.ndarray, shifts: np.ndarray, kept: np.ndarray, width: int, strength: float
) -> np.ndarray:
    """Returns the d×`width` map to the directions with the most variance for their variance within pairs.

    A direction whose pairs correlate by ρ gets a deviation of √(ρ/(1 − ρ²)). As the strength falls from 1 to
    0, the result turns into principal components. Above 1, the less shared directions fade further.

    Args:
        total: The covariance of the rows without their domains' shifts (d×d).
        within: That within pairs.
        shifts: That of the shifts, which counts against a direction.
        kept: That of the covariates' effects, which counts for it.
        width: The number of directions.
        strength: The setting of that name.
    """
    share, unit = min(strength, 1), (within.trace() + 1e-6 * total.trace() + 1e-12) / len(total)
    noise = share * (within + _SHIFT_WEIGHT * shifts) + (1 - share + _RIDGE) * unit * np.eye(len(total))
    slope = scipy.linalg.eigh(total + _COVARIATE_WEIGHT * kept, noise)[1][:, ::-1][:, :width]
    slope /= np.linalg.norm(slope, axis=0) * np.sign(slope[abs(slope).argmax(axis=0), range(slope.shape[1])])
    variances = np.sum(slope * (total @ slope), axis=0).clip(unit * 1e-6)
    rho = (1 - np.sum(slope * (within @ slope), axis=0) / variances).clip(0, 0.9999)
    deviations = np.maximum(np.sqrt(rho / (1 - rho**2)), _MIN_SCALE) * rho.clip(0.1) ** (strength - share)
    slope *= (deviations / np.sqrt(variances)) ** share * unit ** ((share - 1) / 2)
    return np.pad(slope, ((0, 0), (0, width - slope.shape[1])))


def _signatures(z: np.ndarray, sample: Sample) -> Signatures:
    from sklearn.covariance import OAS

    sizes, spread = np.bincount(sample.domains), within_domains(z, sample.domains)
    units = spread.std(axis=0) + 1e-3 * z.std(axis=0) + 1e-12
    covariance = OAS(store_precision=False).fit(spread / units).covariance_ + 1e-6 * np.eye(len(units))
    precision = np.linalg.inv(covariance) / np.outer(units, units)
    return Signatures(precision, sample.domain_means(z), np.log(sizes / sizes.sum()))


def fit_correction(data: DomainData, pairs: np.ndarray, width: int, strength: float, seed: int) -> Correction:
    """Fits the correction on a sample of the training rows, given 2×P of their pairs."""
    (x,), rows, components = data.values, data.sampled_rows(), data.components
    if components is None or width > COMPONENTS:
        components = fit_components(x, rows, max(COMPONENTS, width))
    numbers, used = np.unique(data.domains[rows]), np.union1d(rows, pairs)
    sample, every = _sample(data, rows, numbers), projected(components, x, used)
    z, size = every[np.searchsorted(used, rows)], max(SHARED_COMPONENTS, width)
    differences = np.subtract(*every[:, :size][np.searchsorted(used, pairs)])
    effects = slopes(z[:, :size], sample.covariates, sample.domains)
    if data.covariates is not None:
        differences -= np.subtract(*data.covariates[pairs]) @ effects[: data.covariates.shape[1]]
    ends = np.searchsorted(numbers, data.domains[pairs])
    shifts = domain_shifts(differences, ends, len(numbers))
    apart, explained = np.subtract(*shifts[ends]), sample.covariates @ effects
    differences -= apart
    slope = _shared_directions(
        np.atleast_2d(np.cov((z[:, :size] - shifts[sample.domains]).T)),
        differences.T @ differences / (2 * len(apart)),
        apart.T @ apart / (2 * len(apart)),
        explained.T @ explained / len(z),
        width,
        strength,
    )
    clustered = has_clusters(z[:, :size] - explained, sample.domains, seed)
    codes = z[:, :size] @ slope
    clusters, offsets = fit_clusters(codes, shifts @ slope, sample, clustered, strength, seed)
    memberships, moved = placed(place, codes, sample.domains, clusters, offsets)
    scales = code_scales(moved, clusters.centres, sample, Cells.of(sample, memberships))
    cells = Cells.of(sample, placed(place, codes, sample.domains, clusters.widened(), offsets)[0])
    profiles, columns = fit_columns(x, rows, sample, cells, components["axes"], strength)
    share = np.array(min(strength, 1.0))
    return Correction(
        components,
        np.pad(slope, ((0, z.shape[1] - len(slope)), (0, 0))),
        np.linalg.lstsq(np.c_[codes + share * (moved - codes), np.ones(len(z))], z, rcond=1e-6)[0],
        clusters,
        numbers,
        sample.strata,
        share,
        offsets._replace(scale=scales),
        columns,
        profiles,
        _signatures(z, sample),
    )
