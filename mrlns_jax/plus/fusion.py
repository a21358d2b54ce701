"""Fusion: a few non-negative weights on the experts, fitted on outputs for rows that they have not seen.

Stacked outputs are B×F×(M+1)×K: for each of F families, the M own experts and then the joint one.
"""

import itertools
from collections.abc import Iterable

import numpy as np
import scipy

from fit_jax.threads import one_blas_thread
from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.table import baseline

_ALL_PATTERNS = 4  # Up to this many modalities, each pattern has weights of its own.
_FEW_MODALITIES = 6
_SHRINKAGE = 20.0
_DECAY = 0.01
_NEWTON_STEPS = 30
_FEW_ROWS = 30
_ABSENCE_PENALTY = 4.0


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
    centres = np.zeros((len(z), len(prior)))
    if (
        not classes and z.any()
    ):  # Experts that learnt a logarithm aim at the median, so values get an intercept.
        base, centres = weights @ targets / weights.sum(), weights @ z / weights.sum()
        z = z - centres[:, None]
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
    fitted = {"experts": found.reshape(stack.shape[1:3]), "base": base * (1 + tilt) - found @ centres}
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


def stand_ins(count: int) -> np.ndarray:
    """For each slot of the table, the slot whose weights it gets.

    With many modalities, a pattern that lacks one gets the weights of all, and a size gets those of the
    power of two below it. So the number of fits with joint experts grows only as log M.
    """
    own, sizes = len(own_patterns(count)), np.array(shared_sizes(count), int)
    places = np.arange(own + len(sizes))
    if count > _FEW_MODALITIES:
        places[count + 1 : own] = own - 1
        places[own:] = own + 2 ** np.log2(sizes).astype(int) - 2
    return places


def random_masks(present: np.ndarray, sizes: Iterable[int], rng: np.random.Generator) -> list[np.ndarray]:
    """For each size, a B×M mask with that many modalities in each row, first those that the row has."""
    ranks = (rng.random(present.shape) + ~present).argsort(axis=1).argsort(axis=1)
    return [ranks < size for size in sizes]


def rows_with(present: np.ndarray, mask: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The rows that have every modality of the mask, or if those are few, all that have any."""
    complete = allowed & (present >= mask).all(axis=1)
    partial = allowed & (present & mask).any(axis=1)
    return np.flatnonzero(complete if complete.sum() >= _FEW_ROWS else partial if partial.any() else allowed)


def _place(seen: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """Each row's place among the patterns, or −1."""
    places = {pattern.tobytes(): place for place, pattern in enumerate(patterns)}
    return np.array([places.get(row.tobytes(), -1) for row in seen])


def slots(seen: np.ndarray, patterns: np.ndarray | None = None) -> np.ndarray:
    """Each row's place in a table that lists the patterns, by default the own ones, and then the sizes."""
    patterns = own_patterns(seen.shape[1]) if patterns is None else patterns
    places = _place(seen, patterns)
    return np.where(places >= 0, places, len(patterns) + seen.sum(axis=1) - 2)


def real_slots(present: np.ndarray, real_patterns: np.ndarray) -> np.ndarray:
    """Like `slots`, for a table that ends with the patterns that many training rows really had."""
    places = _place(present, real_patterns)
    return np.where(places >= 0, places - len(real_patterns), slots(present))


def weights_at(table: Arrays, families: Iterable[str], places: np.ndarray) -> Arrays:
    """Each row's weights. The table has each family's under its name."""
    experts = np.stack([table["experts"][family][places] for family in families], axis=1)
    return {"experts": experts, "base": table["base"][places], "loss": table["loss"][places]}


def absences(present: np.ndarray) -> np.ndarray:
    """B×(M+1): whether a row that has any modality lacks each one, and whether it lacks none."""
    return np.column_stack([~present, present.all(axis=1)]) * present.max(axis=1, keepdims=True).astype(float)


def fit_absence(
    outputs: np.ndarray, present: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(M+1)×K: what each of the `absences` adds to the held-out outputs, shrunk towards zero.

    A lack is often informative: a test that nobody ordered speaks for a healthy patient.
    """
    design, classes = absences(present), targets.shape[1] > 1
    shape = design.shape[1], targets.shape[1]
    if present.all():
        return np.zeros(shape)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        shifted = outputs + design @ flat.reshape(shape)
        errors = scipy.special.softmax(shifted, axis=1) - targets if classes else 2 * (shifted - targets)
        gradient = (design.T @ (weights[:, None] * errors)).ravel() + _ABSENCE_PENALTY * flat
        return weights @ losses(shifted, targets) + _ABSENCE_PENALTY * flat @ flat / 2, gradient

    with one_blas_thread():
        found = scipy.optimize.minimize(objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B")
    return found.x.reshape(shape)
