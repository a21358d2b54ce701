"""Finds soft clusters that the domains share, and each domain's offsets in the shared code."""

import warnings
from typing import NamedTuple

import numpy as np

from nested_vae_jax.domains import kernels, shrinkage
from nested_vae_jax.domains.kernels import CodeOffsets, by_domain, in_blocks, of_domain, summed
from nested_vae_jax.pairs.components import subsample
from nested_vae_jax.pairs.shifts import slopes, within_domains

_ROWS_PER_CLUSTER, _MIN_CLUSTERS, _MAX_CLUSTERS = 30, 4, 100
_CAUTION = 0.5  # The code is there to mix the domains, so its local offsets are shrunk only lightly.
_ROUNDS, _NUDGES = 8, 4
_NEVER = -1e4  # the log weight of a cluster of another stratum
_MIN_MATCHED = 0.3  # of a domain's share of matched rows. A cell with less holds a kind that others lack.
_PRIOR_ROWS = 0.25  # A cell that was hardly searched is trusted, as if it had this many usual rows.
_USUAL_ROWS = 10  # of the usual spread, which are added to each domain's
_MAX_SCALE = 1.5  # A domain that spreads still further probably holds a kind of its own.
_TESTED_ROWS, _TESTED_WIDTH, _MIN_GAIN = 2000, 10, 0.15  # The gain is in nats a row.


class Sample(NamedTuple):
    """What is known of the N rows that a correction is fitted on.

    Attributes:
        domains: Each row's domain. Every number from 0 to the largest occurs.
        strata: Each domain's stratum, likewise numbered.
        covariates: N×C numbers, where C may be 0.
        matched: 1 for a row that has a partner in another domain, 0 if it has none, and NaN if unknown.
    """

    domains: np.ndarray
    strata: np.ndarray
    covariates: np.ndarray
    matched: np.ndarray

    def cell_sums(self, memberships: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Returns the D×K×F sums of N×F values, for each domain in each cluster."""
        sums = np.zeros((len(self.strata), memberships.shape[1], values.shape[1]))
        for domain, places in by_domain(self.domains) if values.shape[1] else ():
            sums[domain] += summed(memberships[places], values[places])
        return sums

    def domain_means(self, values: np.ndarray) -> np.ndarray:
        return self.cell_sums(np.ones((len(values), 1)), values)[:, 0] / np.bincount(self.domains)[:, None]


class Cells(NamedTuple):
    """The soft assignment of a sample's rows. A cell is the rows of one domain in one cluster.

    Attributes:
        memberships: Each row's share in each cluster (N×K).
        counts: Their sums (D×K).
        squares: The sums of their squares (D×K).
        trust: How far each cell may be compared with those of other domains, from 0 to 1 (D×K).
        covariates: Each cell's mean covariates (D×K×C).
    """

    memberships: np.ndarray
    counts: np.ndarray
    squares: np.ndarray
    trust: np.ndarray
    covariates: np.ndarray

    @classmethod
    def of(cls, sample: Sample, memberships: np.ndarray) -> "Cells":
        known = np.c_[np.ones(len(memberships)), ~np.isnan(sample.matched), np.nan_to_num(sample.matched)]
        sums = sample.cell_sums(memberships, np.c_[known, sample.covariates])
        counts, tried, matched = np.moveaxis(sums[..., :3], -1, 0)
        usual = (matched.sum(axis=1, keepdims=True) + 0.01) / (tried.sum(axis=1, keepdims=True) + 0.01)
        trust = ((matched / usual + _PRIOR_ROWS) / (tried + _PRIOR_ROWS) / _MIN_MATCHED).clip(0, 1) ** 2
        squares = sample.cell_sums(memberships**2, known[:, :1])[..., 0]
        return cls(memberships, counts, squares, trust, sums[..., 3:] / (counts[..., None] + 1e-9))

    def adjusted_means(self, sample: Sample, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each cell's mean without its covariates' effects (D×K×F), and the variance within cells."""
        weights, count = self.counts[..., None], sample.covariates.shape[1]
        means = sample.cell_sums(self.memberships, values) / (weights + 1e-9)
        variance = (np.square(values).sum(axis=0) - np.sum(weights * means**2, axis=(0, 1))) / len(values)
        if count:
            both, centres = np.c_[values, sample.covariates], np.concatenate([means, self.covariates], axis=2)
            sums = np.stack(
                [summed(self.memberships, both * each[:, None]) for each in sample.covariates.T], 1
            )
            sums -= np.einsum("dkc,dkf->kcf", weights * self.covariates, centres, optimize=True)
            effects = shrinkage.cluster_slopes(sums[..., :-count], sums[..., -count:])
            variance -= np.sum(effects * sums[..., :-count], axis=(0, 1)) / len(values)
            # Each cell is moved to its cluster's mean covariates.
            usual = np.sum(weights * self.covariates, axis=0) / (weights.sum(axis=0) + 1e-9)
            means -= np.einsum("dkc,kcf->dkf", self.covariates - usual, effects, optimize=True)
        return means, variance.clip(0)

    def local_offsets(
        self, means: np.ndarray, variance: np.ndarray, caution: float, floor: float
    ) -> np.ndarray:
        """Returns each cell's offset, from `adjusted_means` without the overall offsets."""
        counts, squares = self.trust * self.counts, self.trust**2 * self.squares
        return self.trust[..., None] * shrinkage.local_offsets(
            counts, squares, means, variance, caution, floor
        )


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
    if len(z) < _ROWS_PER_CLUSTER:
        return False

    def likelihoods(count: int) -> np.ndarray:
        mixture = GaussianMixture(count, covariance_type="tied", max_iter=20, random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # It need not converge.
            return mixture.fit(z[len(z) // 3 :]).score_samples(z[: len(z) // 3])

    single = likelihoods(1)
    return any(np.median(likelihoods(count) - single) > _MIN_GAIN for count in (4, 2, 8))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


def _first_centres(units: np.ndarray, strata: np.ndarray, clustered: bool, seed: int) -> list[np.ndarray]:
    """Returns the centres of each stratum's clusters, given each row's stratum."""
    from sklearn.cluster import KMeans

    found, most = [], max(_MAX_CLUSTERS // (strata.max() + 1), 2 * _MIN_CLUSTERS) if clustered else 1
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
        factors, allowed = np.ones(len(before), np.float32), before > _NEVER
        for _ in range(_NUDGES):
            observed = factors * (1 / (own @ factors) @ own)
            wanted = pull * np.log((expected[domain] + 1) / (observed + 1))
            log_weights[domain] += allowed * (wanted - log_weights[domain]) / (1 + max(pull, 1))
            factors = np.exp(log_weights[domain] - before, dtype=np.float32)
        memberships[places] = own * factors / (own @ factors)[:, None]


def placed(
    codes: np.ndarray, domains: np.ndarray, centres: np.ndarray, offsets: CodeOffsets
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows' memberships of the clusters, and their codes without the offsets."""
    memberships, moved = np.empty((len(codes), len(centres)), np.float32), np.empty_like(codes)
    for domain, places in by_domain(domains):
        own = of_domain(offsets, domain)
        memberships[places], moved[places] = in_blocks(kernels.place, [codes[places]], centres, own)
    return memberships, moved


def fit_clusters(
    codes: np.ndarray, shifts: np.ndarray, sample: Sample, clustered: bool, strength: float, seed: int
) -> tuple[np.ndarray, CodeOffsets]:
    """Returns the clusters' centres and the domains' offsets, fitted in turn from first `shifts`."""
    domains, strata = sample.domains, sample.strata[sample.domains]
    origins = np.stack([codes[strata == stratum].mean(axis=0) for stratum in range(strata.max() + 1)])
    moved = codes - shifts[domains]
    shifts = shifts + np.stack([moved[strata == each].mean(axis=0) - origins[each] for each in sample.strata])
    parts = _first_centres(_unit(codes - shifts[domains] - origins[strata]), strata, clustered, seed)
    centres, owners = np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
    log_weights = np.where(sample.strata[:, None] == owners, 0.0, _NEVER)
    local = np.zeros((len(shifts), *centres.shape))
    offsets = CodeOffsets(origins[sample.strata], log_weights, shifts, local, np.ones_like(shifts))
    for _ in range(_ROUNDS if clustered else 1):
        memberships, moved = placed(codes, domains, centres, offsets)
        _nudge(sample, memberships, log_weights, max(strength, 1))
        centres = _unit(summed(memberships, _unit(moved - origins[strata])))
        cells = Cells.of(sample, memberships)
        (means, variance), counts = cells.adjusted_means(sample, codes), cells.trust * cells.counts
        sums = counts[..., None] * means
        shifts = shrinkage.overall_offsets(
            counts, sums.sum(axis=1), sums.sum(axis=0), variance, sample.strata
        )
        local = cells.local_offsets(means - shifts[:, None], variance, _CAUTION / max(strength, 1) ** 2, 0)
        offsets = offsets._replace(shift=shifts, local=local)
    return centres, offsets


def code_spread(moved: np.ndarray, sample: Sample, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Returns the clusters' means (K×W) and the domains' scales (D×W), from codes without offsets."""
    memberships, totals = cells.memberships, cells.counts.sum(axis=0)[:, None] + 1e-9
    means = summed(memberships, moved) / totals
    residuals = moved - memberships @ means
    residuals -= within_domains(sample.covariates, sample.domains) @ slopes(
        residuals, sample.covariates, sample.domains
    )
    sizes = np.bincount(sample.domains)[:, None]
    expected = cells.counts @ (summed(memberships, residuals**2) / totals) / sizes
    ratios = (sample.domain_means(residuals**2) + 1e-12) / (expected + 1e-12)
    scales = np.sqrt((sizes * ratios + _USUAL_ROWS) / (sizes + _USUAL_ROWS))
    return means, scales.clip(1 / _MAX_SCALE, _MAX_SCALE)
