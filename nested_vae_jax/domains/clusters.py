"""Finds soft clusters that the domains share, and each domain's offsets and scale in the shared code."""

import warnings

import numpy as np

from nested_vae_jax.domains.alignment import aligned
from nested_vae_jax.domains.cells import Cells, Sample
from nested_vae_jax.domains.kernels import Clusters, CodeOffsets, summed
from nested_vae_jax.domains.mixture import fit_mixture
from nested_vae_jax.pairs.shifts import slopes, within_domains

_USUAL_CLUSTERS, _MAX_CLUSTERS = 24, 50
_MIN_ROWS, _MAX_ROWS = 12, 400  # in an average cluster
_USUAL_ROWS = 10  # of the usual spread, which are added to each domain's
_MAX_SCALE = 1.5  # A domain that spreads still further probably holds a kind of its own.
_FEWEST_ROWS, _TESTED_ROWS, _TESTED_WIDTH, _MIN_GAIN = 30, 2000, 10, 0.15  # The gain is in nats a row.


def has_clusters(z: np.ndarray, domains: np.ndarray, seed: int) -> bool:
    """Returns whether a mixture describes held-out rows clearly better than one Gaussian does.

    In one cloud of rows, nothing tells a domain's offset from its mix of kinds, and clusters would only hide
    a part of the offset.
    """
    from sklearn.mixture import GaussianMixture

    # Neither a domain's shift nor its scale may look like a cluster.
    z = within_domains(z[:, :_TESTED_WIDTH], domains)
    z /= z.std(axis=0) + 1e-12
    sizes = np.bincount(domains)
    z /= np.sqrt((np.bincount(domains, np.square(z).mean(axis=1)) + 1) / (sizes + 1))[domains, None]
    z = z[np.random.default_rng(seed).permutation(len(z))[:_TESTED_ROWS]]
    if len(z) < _FEWEST_ROWS:
        return False

    def likelihoods(count: int) -> np.ndarray:
        mixture = GaussianMixture(count, covariance_type="tied", max_iter=20, random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # It need not converge.
            return mixture.fit(z[len(z) // 3 :]).score_samples(z[: len(z) // 3])

    single = likelihoods(1)
    return any(np.median(likelihoods(count) - single) > _MIN_GAIN for count in (4, 2, 8))


def _first_clusters(shifted: np.ndarray, moved: np.ndarray, strata: np.ndarray, seed: int) -> np.ndarray:
    """Returns the number of each `moved` row's nearest centre. Every number occurs.

    The centres are those of k-means in each stratum, on rows that have only lost their domains' first shifts.
    Related kinds are still apart there, so each gets centres of its own.
    """
    from sklearn.cluster import KMeans

    labels, count = np.zeros(len(moved), int), strata.max() + 1
    for stratum in range(count):
        own, rows = shifted[strata == stratum], np.float64(moved[strata == stratum])
        own = own - own.mean(axis=0) + rows.mean(axis=0)
        wanted = np.clip(len(own) // _MAX_ROWS, _USUAL_CLUSTERS, _MAX_CLUSTERS)
        wanted = max(min(wanted, len(own) // _MIN_ROWS, max(2 * _MAX_CLUSTERS // count, 8)), 1)
        with warnings.catch_warnings(action="ignore"):  # Equal rows may give fewer distinct centres.
            found = KMeans(wanted, n_init=1, max_iter=10, random_state=seed).fit(own).predict(rows)
        labels[strata == stratum] = found + stratum * _MAX_CLUSTERS
    return np.unique(labels, return_inverse=True)[1]


def fit_clusters(
    codes: np.ndarray, shifts: np.ndarray, sample: Sample, clustered: bool, strength: float, seed: int
) -> tuple[Clusters, CodeOffsets]:
    """Returns the clusters and the domains' offsets, given first `shifts`."""
    domains, pull = sample.domains, max(strength, 1)
    labels = strata = sample.strata[domains]
    if clustered:
        shifted = codes - shifts[domains]
        moved, shifts = aligned(codes, shifts, sample, pull, seed)
        labels = _first_clusters(shifted, moved, strata, seed)
    allowed = sample.strata[:, None] == strata[np.unique(labels, return_index=True)[1]]
    memberships = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    mixture = fit_mixture(codes, domains, memberships, shifts, allowed, pull**-2)
    cells = Cells.of(sample, mixture.memberships)
    shifts, local = cells.code_offsets(sample, codes, pull)
    sums = sample.cell_sums(cells.memberships, codes) - cells.counts[..., None] * (shifts[:, None] + local)
    centres = sums.sum(axis=0) / (cells.counts.sum(axis=0)[:, None] + 1e-9)
    offsets = CodeOffsets(
        sample.stratum_means(codes), mixture.log_shares, shifts, local, np.ones_like(shifts)
    )
    return Clusters(centres, mixture.whitening), offsets


def code_scales(moved: np.ndarray, centres: np.ndarray, sample: Sample, cells: Cells) -> np.ndarray:
    """Returns the domains' scales around the clusters' centres (D×W), from codes without offsets."""
    memberships, totals = cells.memberships, cells.counts.sum(axis=0)[:, None] + 1e-9
    residuals = moved - memberships @ centres
    residuals -= within_domains(sample.covariates, sample.domains) @ slopes(
        residuals, sample.covariates, sample.domains
    )
    sizes = np.bincount(sample.domains)[:, None]
    expected = cells.counts @ (summed(memberships, residuals**2) / totals) / sizes
    ratios = (sample.domain_means(residuals**2) + 1e-12) / (expected + 1e-12)
    scales = np.sqrt((sizes * ratios + _USUAL_ROWS) / (sizes + _USUAL_ROWS))
    return scales.clip(1 / _MAX_SCALE, _MAX_SCALE)
