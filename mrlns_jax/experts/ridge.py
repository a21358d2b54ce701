"""Ridge regression on any basis, for all folds at once. The linear and the kernel experts share it."""

import functools
from collections.abc import Callable

import numpy as np
import scipy

from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.table import Rows, in_blocks

LANDMARKS = 1200
_PENALTY_STEP = 4.0
_MAX_STEPS = 8
_GRAM_ROWS = 1024
_WITHIN = 0.95  # At 1 the discriminant is Fisher's, which has no bound where the training rows fit exactly.


def ridge(
    basis: Callable[[np.ndarray], np.ndarray], norm: np.ndarray, table: Rows, rows: np.ndarray, start: float
) -> list[Arrays]:
    """One model without each fold, and last one on all `rows`, with the penalty that the folds favour.

    Each minimises Σ_i w_i·|y_i − basis(i)·c|² + λ·cᵀ·norm·c, with the basis and the targets centred. The
    search for λ begins at `start`. The rows enter only through sums, so the time is linear in their number.
    For classes the models are then turned into discriminants.
    """
    count, size, total = table.folds.max() + 1, len(norm), table.weights[rows].sum()
    targets = table.targets - table.weights[rows] @ table.targets[rows] / total
    centre = sum(table.weights[block] @ basis(block) for block in in_blocks(rows)) / total
    grams, moments = np.zeros((count, size, size)), np.zeros((count, size, targets.shape[1]))
    for fold in range(count):
        for block in in_blocks(rows[table.folds[rows] == fold], _GRAM_ROWS):
            root = np.sqrt(table.weights[block, None])
            design = (basis(block) - centre) * root
            grams[fold] += design.T @ design
            moments[fold] += design.T @ (targets[block] * root)
    gram, moment = grams.sum(axis=0), moments.sum(axis=0)
    gram[np.diag_indices(size)] += 1e-10 * (gram.trace() / size + 1)
    norm = norm + 1e-9 * np.eye(size)  # Equal landmarks make it singular.

    def solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
        factor = scipy.linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        return scipy.linalg.cho_solve(factor, right, check_finite=False)

    @functools.cache
    def attempt(step: int) -> tuple[float, list[np.ndarray], float]:
        whole = gram + start * _PENALTY_STEP**step * norm
        fits = [solve(whole - grams[fold], moment - moments[fold]) for fold in range(count)]
        # The outputs are rescaled afterwards, so the held-out correlation counts and the scale does not.
        agreement = sum(np.vdot(c, held) for c, held in zip(fits, moments, strict=True))
        power = max(sum(np.vdot(c, held @ c) for c, held in zip(fits, grams, strict=True)), 1e-30)
        return agreement / np.sqrt(power), fits, max(agreement / power, 0)

    def improves(old: int, new: int) -> bool:
        return abs(new) <= _MAX_STEPS and attempt(new)[0] > attempt(old)[0] + 2e-4 * abs(attempt(old)[0])

    step, way = 0, 1 if improves(0, 1) else -1
    while improves(step, step + way):
        step += way
    fits = [*attempt(step)[1], solve(gram + start * _PENALTY_STEP**step * norm, moment)]
    if targets.shape[1] == 1:
        gain, mean = attempt(step)[2], table.weights[rows] @ table.targets[rows] / total
        return [{"slope": gain * c, "offset": mean - gain * centre @ c} for c in fits]
    models = []
    for fold, (c, sums) in enumerate(zip(fits, [*(moment - moments), moment], strict=True)):
        kept = rows[table.folds[rows] != fold]
        slope, offset = _discriminant(c, sums, table.weights[kept] @ table.targets[kept])
        models.append({"slope": slope, "offset": offset - centre @ slope})
    return models


def _discriminant(ridged: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and offsets of penalised linear discriminant analysis, from a ridge fit to one-hot targets.

    Ridge divides the class `sums` by the total scatter, which lets a class be masked by its neighbours. By
    Woodbury's identity a K×K inverse puts the scatter within classes in its place, and the outputs become
    log-likelihood ratios.
    """
    means = sums / (counts + 0.5)
    explained = means.T @ ridged
    slope = ridged @ np.linalg.inv(np.eye(len(counts)) - _WITHIN * explained) * counts.sum() / (counts + 0.5)
    return slope, -np.sum(means * slope, axis=0) / 2


def applied(model: Arrays, basis: np.ndarray) -> np.ndarray:
    return basis @ model["slope"] + model["offset"]
