"""The kernel experts."""

import functools
from collections.abc import Sequence

import numpy as np

from mrlns_jax.experts.base import Expert, ExpertOutputs
from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.ridge import applied, by_fold, landmark_rows, ridge
from mrlns_jax.experts.table import Rows
from sweep_jax import Result

_BANDWIDTH = 4.0  # Saved models depend on it.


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
    distances: list[np.ndarray], kernels: list[np.ndarray], seen: np.ndarray, landmarks: Arrays
) -> np.ndarray:
    """The mean of the modalities' kernels, plus the kernel of their mean distance, which sees interactions.

    A modality that is not seen adds its average over the training rows to either.
    """
    distance, kernel = np.zeros((2, *kernels[0].shape))
    for m, shown in enumerate(seen.T[..., None]):
        distance += np.where(shown, distances[m], landmarks[str(m)]["distance"])
        kernel += np.where(shown, kernels[m], landmarks[str(m)]["kernel"])
    return (kernel / len(kernels) + _kernel(distance / len(kernels))) / 2


def _to_landmarks(landmarks: Arrays, xs: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    distances = [_distances(x, landmarks[str(m)]["rows"]) for m, x in enumerate(xs)]
    return distances, [_kernel(distance) for distance in distances]


class KernelRidge(Expert):
    """Kernel ridge regression on each modality and on all, at landmark rows (Nyström's method)."""

    def fit(self, train: Rows, seed: int, results: Sequence[Result]) -> list[Arrays]:
        rng = np.random.default_rng([seed, 1])
        chosen, landmarks, experts = landmark_rows(np.arange(len(train.rows)), rng), {}, {}
        for m, x in enumerate(train.xs):
            rows = np.flatnonzero(train.present[:, m])
            # A landmark that lacks this modality borrows it from a row that has it.
            points = x[
                np.where(train.present[chosen, m], chosen, np.resize(rng.permutation(rows), len(chosen)))
            ]
            norm = _kernel(distances := _distances(points, points))
            landmarks[str(m)] = {
                "rows": points,
                "distance": distances.mean(axis=0),
                "kernel": norm.mean(axis=0),
            }
            experts[str(m)] = ridge(functools.partial(_own_basis, x, points), norm, train, rows, 0.06)

        def basis(xs: list[np.ndarray], seen: np.ndarray) -> np.ndarray:
            return _joint_kernel(*_to_landmarks(landmarks, xs), seen, landmarks)

        if len(train.xs) > 1:
            norm = basis(
                [own["rows"] for own in landmarks.values()], np.ones((len(chosen), len(landmarks)), bool)
            )
            rows = np.arange(len(train.rows))
            experts["joint"] = ridge(
                lambda block: basis([x[block] for x in train.xs], train.present[block]),
                norm,
                train,
                rows,
                0.015,
            )
        return by_fold(experts, landmarks=landmarks)

    def outputs(self, model: Arrays, xs: list[np.ndarray]) -> ExpertOutputs:
        """The distances to the landmarks are computed once, and serve every mask."""
        landmarks, joint = model["landmarks"], model["joint" if len(xs) > 1 else "0"]
        distances, kernels = _to_landmarks(landmarks, xs)
        own = np.stack([applied(model[str(m)], kernel) for m, kernel in enumerate(kernels)], axis=1)
        return own, lambda seen: applied(joint, _joint_kernel(distances, kernels, seen, landmarks))
