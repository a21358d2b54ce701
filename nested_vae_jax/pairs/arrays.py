"""The search for pairs, and the data of a read-out, for users who have plain arrays."""

import numpy as np
from numpy.typing import ArrayLike

from fit_jax.data.dataset import Input
from fit_jax.data.scales import unit_range
from fit_jax.data.splits import Split
from nested_vae_jax.inputs.labels import linked
from nested_vae_jax.pairs.components import CLIP
from nested_vae_jax.pairs.data import DomainData
from nested_vae_jax.pairs.finding import with_found_pairs

_MAX_CLIPPED = 0.05  # Standardised columns have at most 1/CLIP² of their values beyond CLIP.


def as_rows(inputs: ArrayLike) -> np.ndarray:
    """Returns N vectors as float32, or N images as that or as bytes."""
    x = np.asarray(inputs)
    if x.ndim < 2 or not x.size or x.dtype.kind not in "biuf" or not np.isfinite(x).all():
        raise ValueError("inputs must be an array of finite numbers, with a vector or an image in each row.")
    return x if x.dtype == np.uint8 and x.ndim > 2 else np.asarray(unit_range(x), np.float32)


def row_labels(name: str, labels: ArrayLike, count: int) -> np.ndarray:
    values = np.asarray(labels)
    if values.shape != (count,) or values.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be {count} integers, one for each row, not {values.dtype}{values.shape}."
        )
    return values


def data_of(
    inputs: ArrayLike, groups: ArrayLike | None, domains: ArrayLike | None, pairs: ArrayLike | None = None
) -> DomainData:
    """Returns the arrays as the estimator's encoded data. Rows without a group get found pairs."""
    if (groups is None and domains is None) == (pairs is None):
        raise ValueError("Give `groups`, `domains` or both, or else `pairs`.")
    x = as_rows(inputs)
    if x.dtype != np.uint8 and np.mean(np.abs(x) > CLIP) > _MAX_CLIPPED:
        raise ValueError(
            f"Many inputs lie beyond ±{CLIP:g}, where they would be clipped. Standardise the columns of "
            "vectors, or bring images to [0, 1]."
        )
    numbers = np.full(len(x), -1)
    if pairs is not None:
        pairs, numbers = linked(pairs, len(x))
    elif groups is not None:
        known = (given := row_labels("groups", groups, len(x))) >= 0
        numbers[known] = np.unique(given[known], return_inverse=True)[1]
    if domains is not None:
        domains = np.unique(row_labels("domains", domains, len(x)), return_inverse=True)[1]
    only = {"X": Input(x, "image" if x.ndim > 2 else "vector")}
    data = DomainData(only, Split(np.arange(len(x))), None, numbers, domains, pairs)
    return with_found_pairs(data) if numbers.min() < 0 else data


def find_pairs(inputs: ArrayLike, domains: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
    """Finds pairs without labels, as the estimator does: mutual nearest neighbours in different domains.

    The search leaves out neighbours that seem to be of unlike kinds, and pairs a kind that only one domain
    has within that domain. Large domains are sampled. The same arguments always give the same pairs.

    Args:
        inputs: N vectors with standardised columns, or N images in [0, 1] or as bytes.
        domains: The domain of each row, as an integer.
        groups: The group of each row, as an integer that is −1 where it is unknown. Labelled rows are also
            paired by their groups, and no pair joins two groups.

    Returns:
        P×2 row numbers. `inputs[pairs[chosen].T]` is a batch of them.

    Raises:
        ValueError: If every row has a group, which `PairSampler` is for, or if too few pairs are found.

    Examples:
        >>> import numpy as np
        >>> from nested_vae_jax import find_pairs
        >>> rng, kind, site = np.random.default_rng(0), np.arange(200) % 4, np.arange(200) // 100
        >>> x = rng.normal(size=(4, 10))[kind] + rng.normal(0, 0.1, (200, 10)) + 0.5 * site[:, None]
        >>> first, second = find_pairs(x, site).T
        >>> bool((kind[first] == kind[second]).all() and (site[first] != site[second]).all())
        True
    """
    if (pairs := data_of(inputs, groups, domains).pairs) is None:
        raise ValueError("Every row has a group, so there is nothing to find. Draw pairs with PairSampler.")
    return pairs
