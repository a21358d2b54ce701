"""The rows that a correction is fitted on, and their sums for each domain in each cluster."""

from typing import NamedTuple

import numpy as np

from nested_vae_jax.domains import shrinkage
from nested_vae_jax.domains.kernels import by_domain, summed

_CAUTION = 0.5  # The code is there to mix the domains, so its local offsets are shrunk only lightly.
_MIN_MATCHED = 0.3  # of a domain's share of matched rows. A cell with less holds a kind that others lack.
_PRIOR_ROWS = 0.25  # A cell that was hardly searched is trusted, as if it had this many usual rows.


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

    def stratum_means(self, values: np.ndarray) -> np.ndarray:
        """Returns, for each domain, the mean of N×F values in its stratum (D×F)."""
        strata = self.strata[self.domains]
        return np.stack([values[strata == each].mean(axis=0) for each in np.unique(strata)])[self.strata]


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

    def code_offsets(self, sample: Sample, codes: np.ndarray, pull: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns the overall offsets in the shared code (D×W), and the local ones (D×K×W)."""
        (means, variance), counts = self.adjusted_means(sample, codes), self.trust * self.counts
        sums = counts[..., None] * means
        shifts = shrinkage.overall_offsets(
            counts, sums.sum(axis=1), sums.sum(axis=0), variance, sample.strata
        )
        return shifts, self.local_offsets(means - shifts[:, None], variance, _CAUTION / pull**2, 0)
