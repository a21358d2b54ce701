"""A Gaussian mixture in which each domain has its own offsets and its own share of each cluster.

Clusters that are pushed to hold every domain move a kind that is common in one domain onto a related kind
that is common in another. Raising the mixture's likelihood moves them back, since the rare rows of each kind
show where it belongs. D is the number of domains, K of clusters and W the width of the code.
"""

from typing import NamedTuple

import numpy as np
import scipy

from nested_vae_jax.domains import shrinkage
from nested_vae_jax.domains.kernels import NEVER

_ROUNDS, _SWEEPS = 40, 5
_PRIOR_ROWS = 0.5  # for each cluster, which draw a domain's shares towards those of its stratum
_RIDGE = 1e-3  # of the code's mean variance
_CAUTION = 1.5  # Local offsets are shrunk firmly, or they would explain what the shares should.
_TINY = 1e-9


class Mixture(NamedTuple):
    """A fitted mixture.

    Attributes:
        memberships: Each row's share in each cluster (N×K).
        log_shares: The logarithm of each cluster's share of each domain (D×K).
        whitening: The map that makes the covariance within clusters the identity (W×W).
    """

    memberships: np.ndarray
    log_shares: np.ndarray
    whitening: np.ndarray


def _design(codes: np.ndarray, domains: np.ndarray) -> scipy.sparse.csr_array:
    """Returns the N×D(W+1) matrix that holds each row's code and a 1 in the columns of its domain."""
    values = np.c_[codes, np.ones(len(codes))].astype(np.float32)
    columns = domains[:, None] * values.shape[1] + np.arange(values.shape[1])
    starts = np.arange(0, values.size + 1, values.shape[1])
    return scipy.sparse.csr_array((values.ravel(), columns.ravel(), starts))


def _scatter(counts: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Returns the W×W sum of the outer products of D×K×W vectors, under D×K weights."""
    return np.tensordot(counts[..., None] * vectors, vectors, ((0, 1), (0, 1)))


def _mean(counts: np.ndarray, vectors: np.ndarray, axis: int) -> np.ndarray:
    weights = np.broadcast_to(counts[..., None], vectors.shape)
    return np.average(vectors, axis, weights, keepdims=True)


def _log_shares(counts: np.ndarray, allowed: np.ndarray, freedom: float) -> np.ndarray:
    usual = allowed * counts.sum(axis=0)
    usual = usual / usual.sum(axis=1, keepdims=True) + _TINY
    own = counts + _PRIOR_ROWS * allowed.sum(axis=1, keepdims=True) * usual
    own /= own.sum(axis=1, keepdims=True)
    return np.where(allowed, freedom * np.log(own) + (1 - freedom) * np.log(usual), NEVER)


def fit_mixture(
    codes: np.ndarray,
    domains: np.ndarray,
    memberships: np.ndarray,
    shifts: np.ndarray,
    allowed: np.ndarray,
    freedom: float,
) -> Mixture:
    """Fits the mixture by expectation-maximisation, with one covariance for all clusters.

    Args:
        codes: The rows (N×W).
        domains: Each row's domain.
        memberships: The assignment to start from (N×K).
        shifts: The overall offsets to start from (D×W).
        allowed: Which clusters each domain may use (D×K).
        freedom: How far a domain's shares may differ from its stratum's, from 0 to 1.
    """
    codes = codes - codes.mean(axis=0, dtype=float)
    (count, width), design, squares = shifts.shape, _design(codes, domains), codes.T @ codes
    ridge = (_RIDGE * codes.var(axis=0).mean() + _TINY) * np.eye(width)
    members, shifts, local = design.T.tocsr()[width :: width + 1], shifts[:, None], np.zeros(width)
    for _ in range(_ROUNDS):
        sums = (design.T @ memberships).astype(float).reshape(count, width + 1, -1).swapaxes(1, 2)
        counts = sums[..., -1] + _TINY
        means = sums[..., :-1] / counts[..., None]
        within = (squares - _scatter(counts, means)) / len(codes) + ridge
        for _ in range(_SWEEPS):
            centres = _mean(counts, means - shifts - local, 0)
            shifts = _mean(counts, means - centres - local, 1)
        weights = members @ memberships**2
        local = shrinkage.local_offsets(counts, weights, means - shifts, within.diagonal(), _CAUTION, 0)
        cells = _mean(counts, means - shifts - local, 0) + shifts + local
        precision = np.linalg.inv(within + _scatter(counts, means - cells) / len(codes))
        log_shares, slopes = _log_shares(counts, allowed, freedom), cells @ precision
        terms = np.dstack([slopes, log_shares - np.sum(slopes * cells, axis=2) / 2])
        logits = design @ terms.swapaxes(1, 2).reshape(design.shape[1], -1).astype(np.float32)
        memberships = scipy.special.softmax(logits, axis=1)
    return Mixture(memberships, log_shares, np.linalg.cholesky(precision))
