"""Closed-form experts: ridge regression on the columns, and on a kernel's values at landmark rows."""

import functools
from collections.abc import Callable

import numpy as np
import scipy

from mrlns_jax.plus.features import Weights
from mrlns_jax.plus.samples import ExpertOutputs, Table, in_blocks

_LANDMARKS = 1200
_BANDWIDTH = 4.0  # Saved models depend on it.
_PENALTY_STEP = 4.0
_MAX_STEPS = 8
_GRAM_ROWS = 1024
_WITHIN = 0.95  # At 1 the discriminant is Fisher's, which has no bound where the training rows fit exactly.


def ridge(
    basis: Callable[[np.ndarray], np.ndarray], norm: np.ndarray, table: Table, rows: np.ndarray, start: float
) -> list[Weights]:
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
    def attempt(step: int) -> tuple[float, list[np.ndarray]]:
        whole = gram + start * _PENALTY_STEP**step * norm
        fits = [solve(whole - grams[fold], moment - moments[fold]) for fold in range(count)]
        # The fusion rescales every expert, so the held-out correlation counts and the scale does not.
        agreement = sum(np.vdot(c, held) for c, held in zip(fits, moments, strict=True))
        power = sum(np.vdot(c, held @ c) for c, held in zip(fits, grams, strict=True))
        return agreement / np.sqrt(max(power, 1e-30)), fits

    def improves(old: int, new: int) -> bool:
        return abs(new) <= _MAX_STEPS and attempt(new)[0] > attempt(old)[0] + 2e-4 * abs(attempt(old)[0])

    step, way = 0, 1 if improves(0, 1) else -1
    while improves(step, step + way):
        step += way
    fits = [*attempt(step)[1], solve(gram + start * _PENALTY_STEP**step * norm, moment)]
    if targets.shape[1] == 1:
        return [{"slope": c, "offset": -centre @ c} for c in fits]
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


def _landmark_rows(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.permutation(rows)[:_LANDMARKS])


def _by_fold(experts: dict[str, list[Weights]], **shared: Weights) -> list[Weights]:
    """From each expert's list of models to a list of all experts' models."""
    return [dict(zip(experts, fits, strict=True)) | shared for fits in zip(*experts.values(), strict=True)]


def _apply(model: Weights, basis: np.ndarray) -> np.ndarray:
    return basis @ model["slope"] + model["offset"]


def _linear(x: np.ndarray, table: Table, rows: np.ndarray, rng: np.random.Generator) -> list[Weights]:
    landmarks, start = x[_landmark_rows(rows, rng)].astype(float), float(x.shape[1])
    if x.shape[1] <= len(landmarks):
        return ridge(lambda block: x[block].astype(float), np.eye(x.shape[1]), table, rows, start)
    # Wide data is solved in the span of the landmarks, so the time is linear in the columns too.
    fits = ridge(lambda block: x[block] @ landmarks.T, landmarks @ landmarks.T, table, rows, start)
    return [fit | {"slope": landmarks.T @ fit["slope"]} for fit in fits]


def fit_linear(table: Table, rng: np.random.Generator) -> list[Weights]:
    """Ridge on each modality and on the joined columns: without each fold, and last on all rows."""
    experts = {
        str(m): _linear(x, table, np.flatnonzero(table.present[:, m]), rng) for m, x in enumerate(table.xs)
    }
    if len(table.xs) > 1:
        experts["joint"] = _linear(np.hstack(table.xs), table, np.arange(len(table.rows)), rng)
    return _by_fold(experts)


def linear_outputs(weights: Weights, xs: list[np.ndarray]) -> ExpertOutputs:
    """The joint expert is a sum over the modalities, from which those that it may not see drop out."""
    own = np.stack([_apply(weights[str(m)], x) for m, x in enumerate(xs)], axis=1)
    model = weights["joint" if len(xs) > 1 else "0"]
    slopes = np.split(model["slope"], np.cumsum([x.shape[1] for x in xs[:-1]], dtype=int))
    terms = np.stack([x @ slope for x, slope in zip(xs, slopes, strict=True)], axis=1)
    return own, lambda seen: np.einsum("bm,bmk->bk", seen, terms) + model["offset"]


def _distances(x: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """B×L mean squared differences, which are about 2 between unrelated standardised rows."""
    x, landmarks = x.astype(float), landmarks.astype(float)
    squares = np.square(x).sum(axis=1)[:, None] + np.square(landmarks).sum(axis=1) - 2 * x @ landmarks.T
    return np.maximum(squares, 0) / x.shape[1]


def _kernel(distances: np.ndarray) -> np.ndarray:
    return np.exp(-distances / _BANDWIDTH)


def _own_basis(x: np.ndarray, points: np.ndarray, block: np.ndarray) -> np.ndarray:
    return _kernel(_distances(x[block], points))


def _joint_kernel(
    distances: list[np.ndarray], kernels: list[np.ndarray], seen: np.ndarray, landmarks: Weights
) -> np.ndarray:
    """The mean of the modalities' kernels, plus the kernel of their mean distance, which sees interactions.

    A modality that is not seen adds its average over the training rows to either.
    """
    distance, kernel = np.zeros((2, *kernels[0].shape))
    for m, shown in enumerate(seen.T[..., None]):
        distance += np.where(shown, distances[m], landmarks[str(m)]["distance"])
        kernel += np.where(shown, kernels[m], landmarks[str(m)]["kernel"])
    return (kernel / len(kernels) + _kernel(distance / len(kernels))) / 2


def _to_landmarks(landmarks: Weights, xs: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    distances = [_distances(x, landmarks[str(m)]["rows"]) for m, x in enumerate(xs)]
    return distances, [_kernel(distance) for distance in distances]


def fit_kernel(table: Table, rng: np.random.Generator) -> list[Weights]:
    """Kernel ridge on each modality and on all (Nyström's method): without each fold, and last with all."""
    chosen, landmarks, experts = _landmark_rows(np.arange(len(table.rows)), rng), {}, {}
    for m, x in enumerate(table.xs):
        rows = np.flatnonzero(table.present[:, m])
        # A landmark that lacks this modality borrows it from a row that has it.
        points = x[np.where(table.present[chosen, m], chosen, np.resize(rng.permutation(rows), len(chosen)))]
        norm = _kernel(distances := _distances(points, points))
        landmarks[str(m)] = {"rows": points, "distance": distances.mean(axis=0), "kernel": norm.mean(axis=0)}
        experts[str(m)] = ridge(functools.partial(_own_basis, x, points), norm, table, rows, 0.06)

    def basis(xs: list[np.ndarray], seen: np.ndarray) -> np.ndarray:
        return _joint_kernel(*_to_landmarks(landmarks, xs), seen, landmarks)

    if len(table.xs) > 1:
        norm = basis(
            [own["rows"] for own in landmarks.values()], np.ones((len(chosen), len(landmarks)), bool)
        )
        rows = np.arange(len(table.rows))
        experts["joint"] = ridge(
            lambda block: basis([x[block] for x in table.xs], table.present[block]), norm, table, rows, 0.015
        )
    return _by_fold(experts, landmarks=landmarks)


def kernel_outputs(weights: Weights, xs: list[np.ndarray]) -> ExpertOutputs:
    """The distances to the landmarks are computed once, and serve every mask."""
    landmarks, model = weights["landmarks"], weights["joint" if len(xs) > 1 else "0"]
    distances, kernels = _to_landmarks(landmarks, xs)
    own = np.stack([_apply(weights[str(m)], kernel) for m, kernel in enumerate(kernels)], axis=1)
    return own, lambda seen: _apply(model, _joint_kernel(distances, kernels, seen, landmarks))
