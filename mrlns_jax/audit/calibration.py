"""Corrects the scale and the bias of held-out outputs, so that a loss measures only what they know."""

import numpy as np
from scipy import optimize, special

from fit_jax.threads import one_blas_thread


class Calibration:
    """A map with very few parameters from N×K probabilities, or N×1 values, to ones that fit the labels.

    Values get a·value + b. Classes get the logits a·log p + b·p + c, where c has an entry for each class. No
    slope is negative, so outputs that know nothing become the best constant. The labels are softened as in
    Platt scaling, which keeps the slopes finite where no row is wrong.
    """

    def __init__(self, outputs: np.ndarray, labels: np.ndarray) -> None:
        self._labels, self._classifies = labels, outputs.shape[1] > 1
        if not self._classifies:
            self._middle = outputs.mean()
            centred = outputs[:, 0] - self._middle
            spread = centred @ centred
            self._slope = max(centred @ (labels - labels.mean()) / spread, 0) if spread else 0.0
            return
        self._classes, self._labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self._floor = max(outputs[outputs > 0].min() / 2, 1e-300)  # A vote may give a class nothing.
        self._centres = (features := self._features(outputs)).mean(axis=1, keepdims=True)
        features -= self._centres
        self._scales = np.maximum(features.std(axis=(1, 2)), 1e-9)
        features /= self._scales[:, None, None]
        prior, rows = counts / len(labels), np.arange(len(labels))
        soft = np.tile(prior / len(labels), (len(labels), 1))
        soft[rows, self._labels] += 1 - 1 / len(labels)
        flat = features.reshape(2, -1)

        def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
            logs = special.log_softmax((w[:2] @ flat).reshape(soft.shape) + w[2:], axis=1)
            errors = (np.exp(logs) - soft) / len(soft)
            return -np.vdot(soft, logs) / len(soft), np.r_[flat @ errors.ravel(), errors.sum(axis=0)]

        # The search starts from the outputs as they are, or from the constant if that is better.
        as_given = np.r_[self._scales[0], 0, self._centres[0, 0]]
        start = min(as_given, np.r_[0, 0, np.log(prior)], key=lambda w: loss(w)[0])
        bounds = [(0, None)] * 2 + [(None, None)] * len(prior)
        with one_blas_thread():
            self._weights = optimize.minimize(loss, start, jac=True, bounds=bounds, tol=1e-6).x

    def _features(self, outputs: np.ndarray) -> np.ndarray:
        own = outputs[:, self._classes].astype(float)
        both = np.stack([np.log(np.maximum(own, self._floor)), own])
        return both - both.mean(axis=2, keepdims=True)

    def losses(self, outputs: np.ndarray) -> np.ndarray:
        """Returns each row's log loss or squared error, for these or other outputs of the same rows."""
        if not self._classifies:
            return np.square(
                self._slope * (outputs[:, 0] - self._middle) + self._labels.mean() - self._labels
            )
        slopes, biases = self._weights[:2] / self._scales, self._weights[2:]
        logits = np.tensordot(slopes, self._features(outputs) - self._centres, 1) + biases
        return -special.log_softmax(logits, axis=1)[np.arange(len(logits)), self._labels]


def constant_losses(labels: np.ndarray, classes: bool) -> np.ndarray:
    """Returns each row's loss under the best constant prediction."""
    return (
        -np.log(np.bincount(labels)[labels] / len(labels)) if classes else np.square(labels - labels.mean())
    )
