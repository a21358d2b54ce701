"""Scores of a representation, on the host."""

import numpy as np
from numpy.typing import ArrayLike


def adjusted_parity(scores: ArrayLike, chance: float = 0.0) -> float:
    """S̄·(1 − 2σ), where S = (score − chance)/(1 − chance) for each domain (equation 9).

    σ is the population standard deviation. `scores` holds one fraction per domain; F1 uses chance 0.
    """
    values = np.asarray(scores, float)
    if values.ndim != 1 or not len(values) or not np.all((values >= 0) & (values <= 1)):
        raise ValueError(f"scores must be one fraction in [0, 1] per domain, not {values}.")
    if not 0 <= chance < 1:
        raise ValueError(f"chance must be in [0, 1), not {chance}.")
    normalised = (values - chance) / (1 - chance)
    return float(normalised.mean() * (1 - 2 * normalised.std()))


def change_threshold(distances: ArrayLike) -> float:
    """Returns the boundary of 2-means on the distances between codes. Pairs beyond it count as changed.

    In one dimension the best split is found exactly, so the result needs no seed.
    """
    ordered = np.sort(np.asarray(distances, float))
    if ordered.ndim != 1 or len(ordered) < 2:
        raise ValueError(f"Need a vector of at least two distances, not shape {ordered.shape}.")
    count = np.arange(1, len(ordered))
    near_sum = np.cumsum(ordered)[:-1]
    near, far = near_sum / count, (ordered.sum() - near_sum) / count[::-1]
    best = np.argmax(count * count[::-1] * (far - near) ** 2)
    return float(near[best] + far[best]) / 2


def change_accuracy(distances: ArrayLike, changed: ArrayLike) -> float:
    """Returns the share of pairs that `change_threshold` sorts correctly. `changed` is boolean."""
    distances, changed = np.asarray(distances), np.asarray(changed, bool)
    if distances.shape != changed.shape:
        raise ValueError(f"distances {distances.shape} and changed {changed.shape} must have one shape.")
    return float(np.mean((distances > change_threshold(distances)) == changed))
