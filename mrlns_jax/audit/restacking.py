"""Gives a subset of the modalities fusion weights of its own, where `mrlns_plus` has only shared ones."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from mrlns_jax.plus.fusion import nonnegative_fit


def restacked(
    outputs: Sequence[np.ndarray], labels: np.ndarray, weights: np.ndarray, parts: np.ndarray
) -> np.ndarray:
    """Combines N×K held-out probabilities or values, for each part by what fits the other parts.

    The `outputs` are those of the subset and of each of its modalities alone. `weights` are the rows'.
    """
    z, classes = np.stack(outputs), outputs[0].shape[1] > 1
    targets = labels[:, None] == np.arange(z.shape[2]) if classes else labels[:, None]
    base, noise = np.average(targets, 0, weights), np.mean(np.square(z[0] - targets))
    if classes:
        z, base, noise = np.log(np.maximum(z, 1e-12)), np.log(np.maximum(base, 1e-12)), 1.0
    z, found = z - base, np.empty(targets.shape)
    for part in np.unique(parts):
        own, penalty = parts == part, noise * np.eye(len(z))
        slopes = nonnegative_fit(z[:, ~own], base, targets[~own].astype(float), weights[~own], penalty)
        found[own] = base + np.tensordot(slopes, z[:, own], 1)
    return special.softmax(found, axis=1) if classes else found
