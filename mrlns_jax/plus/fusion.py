"""Fusion: a few non-negative weights on the experts, fitted on outputs for rows that they have not seen.

Stacked outputs are B×F×(M+1)×K: for each of F families, the M own experts and then the joint one.
"""

import itertools
from collections.abc import Iterable

import numpy as np
import scipy

from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.table import baseline

_ALL_PATTERNS = 4  # Up to this many modalities, each pattern has weights of its own.
_SHRINKAGE = 20.0
_DECAY = 0.01
_NEWTON_STEPS = 30


def losses(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's log loss from logits, or its squared error."""
    if targets.shape[1] == 1:
        return np.square(outputs - targets)[:, 0]
    return -np.sum(targets * scipy.special.log_softmax(outputs, axis=1), axis=1)


def stacked(own: np.ndarray, joint: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Joins B×F×M×K own outputs and B×F×K joint ones. Those of modalities not `seen` become zero."""
    shown = np.column_stack([seen, seen.any(axis=1)])[:, None, :, None]
    return np.where(shown, np.concatenate([own, joint[:, :, None]], axis=2, dtype=float), 0)


def nonnegative_fit(
    z: np.ndarray, base: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """The w ≥ 0 that minimises Σ_i weights_i·loss(base + w·z_i) + ½·wᵀ·penalty·w, by Newton's method.

    `z` is E×B×K. The loss is the log loss, or half the squared error.
    """
    classes, flat = targets.shape[1] > 1, z.reshape(len(z), -1)

    def outputs(w: np.ndarray) -> np.ndarray:
        return base + (w @ flat).reshape(targets.shape)

    def objective(w: np.ndarray) -> float:
        return weights @ losses(outputs(w), targets) + w @ penalty @ w / 2

    w = np.zeros(len(z))
    value = objective(w)
    for _ in range(_NEWTON_STEPS):
        fitted = scipy.special.softmax(outputs(w), axis=1) if classes else outputs(w)
        gradient = flat @ (weights[:, None] * (fitted - targets)).ravel() + penalty @ w
        centred = z - np.einsum("ebk,bk->eb", z, fitted)[..., None] if classes else z
        spread = (centred * np.sqrt(weights[:, None] * (fitted if classes else 1))).reshape(len(z), -1)
        hessian = spread @ spread.T + penalty
        root = np.linalg.cholesky(hessian + 1e-10 * (np.diag(hessian.diagonal()) + np.eye(len(z))))
        goal = scipy.optimize.nnls(
            root.T,
            root.T @ w - scipy.linalg.solve_triangular(root, gradient, lower=True),
            maxiter=50 * len(z),
        )[0]
        if not classes:
            return goal
        for _ in range(20):
            if (reached := objective(goal)) <= value:
                break
            goal = (goal + w) / 2
        w, value, gain = goal, reached, value - reached
        if gain < 1e-2:
            break
    return w


def fit_weights(
    stack: np.ndarray, prior: np.ndarray, targets: np.ndarray, weights: np.ndarray, equal: bool = False
) -> Arrays:
    """One pattern's weights, from its stacked held-out outputs. `weights` sum to the rows' worth as evidence.

    Each expert is first calibrated alone, which silences those that know nothing. The weights on the
    calibrated experts are then shrunk towards their own mean, so few rows give nearly equal weights. `tilt`
    rescales the log prior, which is the intercept that unequal classes need.
    """
    base, classes = baseline(prior), len(prior) > 1
    z = np.moveaxis(stack.reshape(len(stack), -1, len(prior)), 1, 0)
    # One imaginary row of an unknown class keeps the weights finite where no held-out row is wrong.
    soft = targets + (prior - targets) / (weights.sum() + 2) if classes else targets
    scales = np.zeros(len(z))
    for e in np.flatnonzero(np.abs(z).max(axis=(1, 2)) > 1e-6):
        scales[e] = nonnegative_fit(z[e : e + 1], base, soft, weights, np.full((1, 1), 0.01))[0]
    active, found, tilt = np.flatnonzero(scales), np.zeros(len(z)), 0.0
    if count := len(active):
        calibrated = z[active] * scales[active, None, None]
        noise = (
            1.0 if classes else min(np.average(losses(base + e, soft), weights=weights) for e in calibrated)
        )
        penalty, spread = np.eye(count + 2), np.eye(count) - 1 / count
        penalty[:count, :count] = (1e7 if equal else _SHRINKAGE) * spread + _DECAY * np.eye(count)
        signs = np.multiply.outer([1, -1], np.broadcast_to(base * classes, targets.shape))
        w = nonnegative_fit(np.concatenate([calibrated, signs]), base, soft, weights, noise * penalty)
        found[active], tilt = w[:count] * scales[active], w[-2] - w[-1]
    fitted = {"experts": found.reshape(stack.shape[1:3]), "base": base * (1 + tilt)}
    errors = losses(fused(fitted, stack), targets)
    return fitted | {"loss": np.asarray((weights @ errors + 1e-3) / weights.sum())}


def fused(fitted: Arrays, stack: np.ndarray) -> np.ndarray:
    """B×K log-probabilities or values, from one pattern's weights or from each row's."""
    outputs = fitted["base"] + np.sum(fitted["experts"][..., None] * stack, axis=(1, 2))
    return scipy.special.log_softmax(outputs, axis=1) if outputs.shape[1] > 1 else outputs


def own_patterns(count: int) -> np.ndarray:
    """P×M: the patterns with weights of their own. Any other shares the weights of its number of modalities.

    With many modalities they are those that the audit and the search for conflicts need: each alone, all
    but each, and all.
    """
    if count <= _ALL_PATTERNS:
        return np.array(list(itertools.product([False, True], repeat=count)))
    alone = np.eye(count, dtype=bool)
    return np.vstack([np.zeros(count, bool), alone, ~alone, np.ones(count, bool)])


def shared_sizes(count: int) -> range:
    """The numbers of modalities whose patterns share their weights."""
    return range(2, count - 1) if count > _ALL_PATTERNS else range(0)


def slots(seen: np.ndarray) -> np.ndarray:
    """Each row's place in a table that lists the own patterns and then the shared sizes."""
    patterns = own_patterns(seen.shape[1])
    matches = (seen[:, None] == patterns).all(axis=2)
    return np.where(matches.any(axis=1), matches.argmax(axis=1), len(patterns) + seen.sum(axis=1) - 2)


def weights_for(table: Arrays, families: Iterable[str], seen: np.ndarray) -> Arrays:
    """Each row's weights, for the modalities that it has. The table has each family's under its name."""
    places = slots(seen)
    experts = np.stack([table["experts"][family][places] for family in families], axis=1)
    return {"experts": experts, "base": table["base"][places], "loss": table["loss"][places]}
