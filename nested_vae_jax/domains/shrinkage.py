"""Estimates offsets and scales from sums over rows, and shrinks them by empirical Bayes.

A value is modelled as its cluster's mean, plus its covariates' effects, plus its domain's overall offset,
plus that domain's offset in the cluster, plus noise. A *cell* is the rows of one domain in one cluster. A row
belongs to several cells, each with a weight. D is the number of domains, K of clusters and F of columns.
"""

import numpy as np

_TINY = 1e-9
_SLOPE_PRIOR = 10.0  # rows that vouch for the overall slope in each cluster
_SCALE_LIMIT = 10.0
_SCALE_FLOOR = 0.03  # Variances that differ this little may do so through the mix of kinds.


def _kept_share(squares: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Returns the share to keep of D×F estimates, given their squares and their sampling variances.

    An estimate is kept if its column differs between the domains, or if its domain differs in most columns.
    """
    precision = 1 / (noise + _TINY)
    signal = (np.sum(precision * (squares - noise), axis=0) / precision.sum(axis=0)).clip(0)
    varies = noise.max(axis=0) > _TINY
    excess = np.sum(squares * precision * varies, axis=1, keepdims=True) / max(varies.sum(), 1)
    return 1 - noise / (signal + noise + _TINY) / excess.clip(1) ** 3


def overall_offsets(
    counts: np.ndarray,
    by_domain: np.ndarray,
    by_cluster: np.ndarray,
    variance: np.ndarray,
    strata: np.ndarray,
) -> np.ndarray:
    """Returns each domain's offset (D×F). They average zero over the rows of a stratum.

    Domains are compared within clusters, so a different mix of kinds is not mistaken for an offset.

    Args:
        counts: The weight of each cell (D×K).
        by_domain: The weighted sums of the values in each domain (D×F).
        by_cluster: Those in each cluster (K×F).
        variance: The variance of the noise (F).
        strata: Each domain's stratum (D).
    """
    sizes, shares = counts.sum(axis=1), counts / (counts.sum(axis=0) + _TINY)
    contrasts = np.diag(sizes + 0.01) - shares @ counts.T
    offsets = np.linalg.solve(contrasts, by_domain - shares @ by_cluster)
    weights = (strata[:, None] == strata) * (sizes + _TINY)
    weights /= weights.sum(axis=1, keepdims=True)
    offsets -= weights @ offsets
    noise = np.outer((1 - weights.diagonal()) ** 2 / contrasts.diagonal(), variance)
    return offsets * _kept_share(offsets**2, noise)


def local_offsets(
    counts: np.ndarray,
    squared_weights: np.ndarray,
    means: np.ndarray,
    variance: np.ndarray,
    caution: float,
    floor: float,
) -> np.ndarray:
    """Returns each cell's offset (D×K×F), from its mean without its domain's overall offset.

    `squared_weights` sums the squares of each cell's weights, and `caution` multiplies the shrinkage. Of the
    offsets' variance, `floor` times that of the noise is put down to chance.
    """
    totals, weights = counts.sum(axis=0) + _TINY, counts[..., None]
    deviations, freedom = means - np.sum(weights * means, axis=0) / totals[:, None], 1 - counts / totals
    chance = variance * np.sum(squared_weights / (counts + _TINY) * freedom)
    signal = (np.sum(weights * deviations**2, axis=(0, 1)) - chance) / (np.sum(counts * freedom) + 1)
    signal = (signal - floor * variance).clip(0)
    kept = weights * signal / (weights * signal + caution * variance + _TINY)
    return kept * (means - np.sum(kept * means, axis=0) / (kept.sum(axis=0) + _TINY))


def cluster_slopes(products: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Returns the effects of C covariates in each cluster (K×C×F), shrunk towards their overall effects.

    `products` (K×C×F) and `squares` (K×C×C) are sums over deviations from the cells' mean covariates.
    """
    identity = np.eye(squares.shape[1])
    overall = np.linalg.solve(squares.sum(axis=0) + 0.1 * identity, products.sum(axis=0))
    return overall + np.linalg.solve(squares + _SLOPE_PRIOR * identity, products - squares @ overall)


def scales(squares: np.ndarray, expected: np.ndarray, sizes: np.ndarray, kurtosis: np.ndarray) -> np.ndarray:
    """Returns each domain's deviation over the usual one (D×F), shrunk towards its mean over the columns.

    `squares` sums each domain's squared residuals, and `expected` the variances of its rows' clusters.
    """
    varies = expected > _TINY * sizes[:, None] + _TINY
    freedom = (sizes[:, None] - 1).clip(_TINY)
    ratios = np.where(varies, squares / (expected + _TINY) * sizes[:, None] / freedom.clip(1), 1)
    noise = (kurtosis - 1).clip(2) / freedom
    weights = varies / noise + _TINY
    mean = np.average(ratios, axis=1, weights=weights, keepdims=True)
    # Columns may rise and fall together, so many of them are worth only a few for the mean.
    doubt = 1 / np.minimum(weights.sum(axis=1, keepdims=True), 5 * weights.max(axis=1, keepdims=True))
    usual = mean.clip(_SCALE_LIMIT**-2) ** (1 - doubt / np.maximum(np.log(mean + _TINY) ** 2, doubt))
    noise = noise * usual**2
    signal = np.average((ratios - mean) ** 2 - noise, axis=1, weights=weights**2, keepdims=True)
    signal = (signal - _SCALE_FLOOR * usual**2).clip(0)
    shrunk = usual + (ratios - usual) * signal / (signal + noise)
    return np.where(varies, np.sqrt(shrunk), 1).clip(1 / _SCALE_LIMIT, _SCALE_LIMIT)
