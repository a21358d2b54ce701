"""The leading principal components of the inputs, for the linear twin and the search for pairs."""

import numpy as np

from fit_jax.data.scales import unit_range
from fit_jax.model import Tree
from sweep_jax.blocks import blocks

_CLIP = 5.0  # standard deviations. Without it, a column that is rarely set would make a component.
_MAX_VALUES, _MIN_ROWS = 2**24, 256


def _flat(x: np.ndarray) -> np.ndarray:
    return unit_range(x).reshape(len(x), -1).clip(-_CLIP, _CLIP)


def subsample(rows: np.ndarray, most: int, seed: int = 0) -> np.ndarray:
    """Returns a sorted random sample of at most `most` of the rows."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def fit_components(x: np.ndarray, rows: np.ndarray, count: int) -> Tree:
    """Fits a PCA with up to `count` axes. It samples the rows, to bound the memory."""
    from sklearn.utils.extmath import randomized_svd

    flat = _flat(x[subsample(rows, max(_MAX_VALUES // x[:1].size, _MIN_ROWS))]).astype(float)
    mean = flat.mean(axis=0)
    _, sizes, axes = randomized_svd(flat - mean, min(count, *flat.shape), n_iter=5, random_state=0)
    return {"mean": np.float32(mean), "axes": np.float32(axes[sizes >= 1e-6 * sizes[0]].T)}


def projected(components: Tree, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the components of those rows of the encoded inputs `x`."""
    mean, axes = components["mean"].astype(float), components["axes"].astype(float)
    return np.concatenate([(_flat(block) - mean) @ axes for block in blocks(x, rows)])
