"""Lays the domains over each other in the shared code, by clusters that are pushed to hold every domain."""

import warnings

import numpy as np

from nested_vae_jax.domains import kernels
from nested_vae_jax.domains.cells import Cells, Sample
from nested_vae_jax.domains.kernels import NEVER, CodeOffsets, by_domain, placed, summed
from nested_vae_jax.pairs.components import subsample
from nested_vae_jax.pairs.shifts import slopes

_ROWS_PER_CLUSTER, _MIN_CLUSTERS, _MAX_CLUSTERS = 30, 4, 100
_ROUNDS, _NUDGES = 4, 4


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


def _first_centres(units: np.ndarray, strata: np.ndarray, seed: int) -> list[np.ndarray]:
    """Returns the centres of each stratum's clusters, given each row's stratum."""
    from sklearn.cluster import KMeans

    found, most = [], max(_MAX_CLUSTERS // (strata.max() + 1), 2 * _MIN_CLUSTERS)
    for stratum in range(strata.max() + 1):
        own = units[subsample(np.flatnonzero(strata == stratum), _ROWS_PER_CLUSTER * _MAX_CLUSTERS, seed)]
        count = min(max(len(own) // _ROWS_PER_CLUSTER, _MIN_CLUSTERS), most, len(own))
        with warnings.catch_warnings(action="ignore"):  # Equal rows may give fewer distinct centres.
            found.append(
                _unit(KMeans(count, n_init=1, max_iter=10, random_state=seed).fit(own).cluster_centers_)
            )
    return found


def _expected_counts(sample: Sample, memberships: np.ndarray) -> np.ndarray:
    """Returns the D×K counts if rows with equal covariates were spread alike in all domains of a stratum."""
    sizes = np.bincount(sample.domains)
    peers = (sample.strata[:, None] == sample.strata) * sizes
    peers = peers / peers.sum(axis=1, keepdims=True)
    shares = peers @ sample.domain_means(memberships)
    if sample.covariates.shape[1]:
        means = sample.domain_means(sample.covariates)
        shares += (means - peers @ means) @ slopes(memberships, sample.covariates, sample.domains)
    return sizes[:, None] * shares.clip(0)


def _nudge(sample: Sample, memberships: np.ndarray, log_weights: np.ndarray, pull: float) -> None:
    """Moves each cluster's mix of domains towards the expected one, by changing both arrays in place.

    This is the diversity penalty of Harmony (Korsunsky et al., 2019), with `pull` as its θ.
    """
    expected = _expected_counts(sample, memberships)
    for domain, places in by_domain(sample.domains):
        own, before = memberships[places], log_weights[domain].copy()
        factors, allowed = np.ones(len(before), np.float32), before > NEVER
        for _ in range(_NUDGES):
            observed = factors * (1 / (own @ factors) @ own)
            wanted = pull * np.log((expected[domain] + 1) / (observed + 1))
            log_weights[domain] += allowed * (wanted - log_weights[domain]) / (1 + max(pull, 1))
            factors = np.exp(log_weights[domain] - before, dtype=np.float32)
        memberships[places] = own * factors / (own @ factors)[:, None]


def aligned(
    codes: np.ndarray, shifts: np.ndarray, sample: Sample, pull: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the codes without their offsets, and the overall offsets, starting from first `shifts`."""
    domains, strata = sample.domains, sample.strata[sample.domains]
    origins = sample.stratum_means(codes)
    shifts = shifts + sample.stratum_means(codes - shifts[domains]) - origins
    parts = _first_centres(_unit(codes - shifts[domains] - origins[domains]), strata, seed)
    centres, owners = np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
    log_weights = np.where(sample.strata[:, None] == owners, 0.0, NEVER)
    local = np.zeros((len(shifts), *centres.shape))
    offsets = CodeOffsets(origins, log_weights, shifts, local, np.ones_like(shifts))
    for _ in range(_ROUNDS):
        memberships, moved = placed(kernels.place_by_angle, codes, domains, centres, offsets)
        _nudge(sample, memberships, log_weights, pull)
        centres = _unit(summed(memberships, _unit(moved - origins[domains])))
        shifts, local = Cells.of(sample, memberships).code_offsets(sample, codes, pull)
        offsets = offsets._replace(shift=shifts, local=local)
    return placed(kernels.place_by_angle, codes, domains, centres, offsets)[1], shifts
