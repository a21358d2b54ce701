"""Logistic and ridge regression with a tuned penalty, for the controls `linear` and `late`."""

import numpy as np
import scipy

from mrlns_jax.plus.fusion import constant, log_softmax, losses
from mrlns_jax.plus.samples import Table, tuning_splits

_PENALTIES = 10.0 ** np.arange(5, -2.1, -0.5)


def linear_model(x: np.ndarray, table: Table, penalty: float, start: np.ndarray) -> np.ndarray:
    """(D+1)×K: the slopes, and last the intercepts, of a logistic regression or a ridge regression.

    It minimises the weighted sum of log losses, or of half squared errors, plus ½·penalty·|slopes|².
    """
    classes, total = table.targets.shape[1] > 1, table.weights.sum()
    scale = np.append(np.full(x.shape[1], np.sqrt(total / (total + penalty))), 1)[:, None]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        model = flat.reshape(start.shape) * scale
        slopes, scores = model[:-1], x @ model[:-1] + model[-1]
        fitted = np.exp(scores := log_softmax(scores)) if classes else scores
        errors = table.weights[:, None] * (fitted - table.targets)
        if classes:
            loss = -table.weights @ np.sum(table.targets * scores, axis=1)
        else:
            loss = np.vdot(errors, fitted - table.targets) / 2
        gradient = np.vstack([x.T @ errors + penalty * slopes, errors.sum(axis=0)])
        return (loss + penalty * np.vdot(slopes, slopes) / 2) / total, (gradient * scale).ravel() / total

    limits = {"maxiter": 200, "gtol": 1e-4 if classes else 1e-6}
    found = scipy.optimize.minimize(
        objective, (start / scale).ravel(), jac=True, method="L-BFGS-B", options=limits
    )
    return found.x.reshape(start.shape) * scale


def tuned_regression(train: Table, valid: Table | None, m: int) -> tuple[np.ndarray, float]:
    """Returns the best model of modality m, and its held-out loss.

    It lowers the penalty, with warm starts, until that loss has risen twice in a row.
    """
    train = train.take(np.flatnonzero(train.present[:, m]))
    valid = None if valid is None else valid.take(np.flatnonzero(valid.present[:, m]))
    splits = [(part.xs[m].astype(float), part, held) for part, held in tuning_splits(train, valid)]
    start = np.vstack([np.zeros((train.xs[m].shape[1], len(train.prior))), constant(train.prior)])
    models = [start] * len(splits)
    scores: list[float] = []
    for penalty in _PENALTIES:
        models = [
            linear_model(x, part, penalty, old) for (x, part, _), old in zip(splits, models, strict=True)
        ]
        scores.append(
            sum(
                held.weights @ losses(held.xs[m] @ model[:-1] + model[-1], held.targets)
                for (_, _, held), model in zip(splits, models, strict=True)
            )
        )
        if len(scores) > 2 and scores[-1] > scores[-2] > scores[-3] and scores[-1] > 1.02 * min(scores):
            break
    return linear_model(train.xs[m].astype(float), train, _PENALTIES[np.argmin(scores)], start), min(scores)
