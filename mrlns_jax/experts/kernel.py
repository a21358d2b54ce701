"""The kernel experts."""

import functools
from collections.abc import Sequence

import numpy as np

from mrlns_jax.experts.base import Expert, ExpertOutputs, by_fold
from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.ridge import LANDMARKS, applied, ridge
from mrlns_jax.experts.table import Rows
from sweep_jax import Result

_BANDWIDTH = 4.0  # Saved models depend on it.
_LANDMARKS_PER_COLUMN = 16
_BOX = 3.0  # in deviations


def _distances(x: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """B×L mean squared differences, which are about 2 between unrelated standardised rows."""
    x, landmarks = x.astype(float), landmarks.astype(float)
    squares = np.square(x).sum(axis=1)[:, None] + np.square(landmarks).sum(axis=1) - 2 * x @ landmarks.T
    return np.maximum(squares, 0) / x.shape[1]


def _kernel(distances: np.ndarray) -> np.ndarray:
    return np.exp(-distances / _BANDWIDTH)


def _boxed(x: np.ndarray, landmarks: Arrays) -> np.ndarray:
    """Draws a row into the `box` that holds most landmarks. Far from them, the outputs swing wildly."""
    return np.clip(x, *landmarks["box"]) if "box" in landmarks else x


def _own_basis(x: np.ndarray, landmarks: Arrays, block: np.ndarray) -> np.ndarray:
    return _kernel(_distances(_boxed(x[block], landmarks), landmarks["rows"]))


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
    distances = [
        _distances(_boxed(x, landmarks[str(m)]), landmarks[str(m)]["rows"]) for m, x in enumerate(xs)
    ]
    return distances, [_kernel(distance) for distance in distances]


def _drawn(x: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Returns L points from the Gaussian with the mean and covariance of N rows, given L×N normal draws."""
    mean = x.mean(axis=0)
    return (mean + draws @ (x - mean) / np.sqrt(len(x))).astype(np.float32)


class KernelRidge(Expert):
    """Kernel ridge regression on each modality and on all, at landmarks (Nyström's method).

    The landmarks are drawn from a Gaussian that is fitted to the rows, so that a model holds no training row.
    """

    def fit(self, train: Rows, seed: int, results: Sequence[Result]) -> list[Arrays]:
        width = sum(x.shape[1] for x in train.xs)
        # Each modality's expert costs the square of the landmarks, so beyond four modalities they get fewer.
        most = int(LANDMARKS * min(1, 4 / len(train.xs)) ** 0.75)
        count = min(most, 128 + _LANDMARKS_PER_COLUMN * width, 32 + len(train.rows))
        return self.fit_at(train, seed, max(count, 32))

    def fit_at(self, train: Rows, seed: int, count: int) -> list[Arrays]:
        """Fits with `count` landmarks."""
        rng, landmarks, experts = np.random.default_rng([seed, 1]), {}, {}
        order = rng.permutation(len(train.rows))
        draws = rng.standard_normal((count, min(len(order), 2 * LANDMARKS)), np.float32)
        for m, x in enumerate(train.xs):
            rows = np.flatnonzero(train.present[:, m])
            # A row gets the same draws in every modality, which keeps their correlations.
            places = np.flatnonzero(train.present[order, m])[: draws.shape[1]]
            points = _drawn(x[order[places]], draws[:, places % draws.shape[1]])
            # Levels and words keep their own small spread, so every column may reach the same distance.
            reach = _BOX * points.std(axis=0).max()
            box = np.stack([points.mean(axis=0) - reach, points.mean(axis=0) + reach])
            points = np.clip(points, *box)
            norm = _kernel(distances := _distances(points, points))
            landmarks[str(m)] = {
                "rows": points,
                "box": box,
                "distance": distances.mean(axis=0),
                "kernel": norm.mean(axis=0),
            }
            experts[str(m)] = ridge(
                functools.partial(_own_basis, x, landmarks[str(m)]), norm, train, rows, 0.06
            )

        def basis(xs: list[np.ndarray], seen: np.ndarray) -> np.ndarray:
            return _joint_kernel(*_to_landmarks(landmarks, xs), seen, landmarks)

        if len(train.xs) > 1:
            norm = basis([own["rows"] for own in landmarks.values()], np.ones((count, len(landmarks)), bool))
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
