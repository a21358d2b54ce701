"""The NestedVAE paper's scores of a representation. They use NumPy, so they cannot be jitted."""

import numpy as np
from numpy.typing import ArrayLike


def adjusted_parity(scores: ArrayLike, chance: float = 0.0) -> float:
    """Combines the scores on several domains into one that rewards being both high and equal.

    This is equation 9 of the NestedVAE paper, where std is the population standard deviation:

        parity = mean(S) · (1 − 2·std(S)),   with S = (score − chance) / (1 − chance)

    Args:
        scores: One score from 0 to 1 for each domain.
        chance: The score of guessing. For F1, use 0.

    Returns:
        The adjusted parity, which is 1 if every domain has a perfect score.

    Examples:
        >>> from nested_vae_jax import adjusted_parity
        >>> adjusted_parity([0.75, 0.75]), adjusted_parity([1.0, 0.5])
        (0.75, 0.375)
    """
    values = np.asarray(scores, float)
    if values.ndim != 1 or not len(values) or not np.all((values >= 0) & (values <= 1)):
        raise ValueError(f"scores must be one fraction in [0, 1] per domain, not {values}.")
    if not 0 <= chance < 1:
        raise ValueError(f"chance must be in [0, 1), not {chance}.")
    normalised = (values - chance) / (1 - chance)
    return float(normalised.mean() * (1 - 2 * normalised.std()))


def change_threshold(distances: ArrayLike) -> float:
    """Splits the distances into two clusters by k-means, and returns the boundary between them.

    In one dimension the best split can be found exactly, so the result needs no seed.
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
    """Scores change detection: whether the distance between two codes shows that their group differs.

    The distances are split into two clusters by k-means, and the far cluster is taken to mean a change.

    Args:
        distances: The distance between the codes of each of N pairs.
        changed: N booleans, which are true where the members of the pair really differ.

    Returns:
        The fraction of pairs that fall into the right cluster.

    Examples:
        >>> from nested_vae_jax import change_accuracy
        >>> change_accuracy([0.1, 0.2, 0.3, 5.0], [False, False, True, True])
        0.75
    """
    distances, changed = np.asarray(distances), np.asarray(changed, bool)
    if distances.shape != changed.shape:
        raise ValueError(f"distances {distances.shape} and changed {changed.shape} must have one shape.")
    return float(np.mean((distances > change_threshold(distances)) == changed))
