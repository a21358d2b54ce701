"""The leading principal components of the inputs."""

import numpy as np

from fit_jax.data.scales import unit_range
from fit_jax.model import Tree
from sweep_jax.blocks import blocks

COMPONENTS, SHARED_COMPONENTS = (
    50,
    30,
)  # Offsets are fitted in all, and rows are compared in the leading ones.

CLIP = 5.0  # standard deviations. Without it, a column that is rarely set would make a component.
_MAX_VALUES, _MIN_ROWS = 2**24, 256


def _flat(x: np.ndarray, clip: float) -> np.ndarray:
    return unit_range(x).reshape(len(x), -1).clip(-clip, clip)


def subsample(rows: np.ndarray, most: int, seed: int = 0) -> np.ndarray:
    """Returns a sorted random sample of at most `most` of the rows."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def fit_components(x: np.ndarray, rows: np.ndarray, count: int, seed: int = 0, plain: bool = False) -> Tree:
    """Fits a PCA with up to `count` axes. Unless it is `plain`, it clips the values and samples the rows."""
    from sklearn.decomposition import PCA

    if plain:
        pca = PCA(min(count, len(rows), x[:1].size), random_state=seed).fit(_flat(x[rows], np.inf))
        return {"mean": pca.mean_, "axes": pca.components_.T, "clip": np.array(np.inf)}
    flat = _flat(x[subsample(rows, max(_MAX_VALUES // x[:1].size, _MIN_ROWS))], CLIP).astype(float)
    pca = PCA(min(count, *flat.shape), svd_solver="randomized", iterated_power=5, random_state=seed)
    with np.errstate(invalid="ignore"):  # Equal rows have no variance to explain.
        z = np.asarray(pca.fit_transform(flat))
    axes = pca.components_.T * np.where(z.max(axis=0) < -z.min(axis=0), -1, 1)
    sizes = pca.singular_values_
    return {"mean": np.float32(pca.mean_), "axes": np.float32(axes[:, sizes >= 1e-6 * sizes[0]])}


def projected(components: Tree, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the components of those rows of the encoded inputs `x`."""
    mean, axes = components["mean"].astype(float), components["axes"].astype(float)
    clip = float(components.get("clip", CLIP))
    return np.concatenate([(_flat(block, clip) - mean) @ axes for block in blocks(x, rows)])


def in_turn(rows: np.ndarray, domains: np.ndarray, most: int, seed: int = 0) -> np.ndarray:
    """Returns a sorted sample of `most` rows. It takes the domains in turn, so small ones stay whole."""
    import pandas as pd

    shuffled = np.random.default_rng(seed).permutation(rows)
    turn = pd.Series(shuffled).groupby(domains[shuffled]).cumcount().to_numpy()
    return np.sort(shuffled[np.argsort(turn, kind="stable")[:most]])
