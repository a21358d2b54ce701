"""scikit-learn's logistic and ridge regression with a tuned penalty, for `linear` and `late`."""

import warnings
from collections.abc import Iterator

import numpy as np

from fit_jax.threads import one_blas_thread
from mrlns_jax.controls.base import tuning_splits
from mrlns_jax.experts.table import Rows
from mrlns_jax.plus.fusion import losses

_PENALTIES = 10.0 ** np.arange(5, -2.1, -0.5)


def regressions(train: Rows, m: int, penalties: np.ndarray) -> Iterator[np.ndarray]:
    """Yields a (D+1)×K model of modality m for each penalty: its slopes, and last its intercepts.

    Half a row of each class lies at the mean, so that a class which these rows lack stays possible.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    x, y, weights, classes = train.xs[m].astype(float), train.targets, train.weights, train.targets.shape[1]
    if classes > 1:
        x, y = np.vstack([x, np.zeros((classes, x.shape[1]))]), np.append(y.argmax(axis=1), range(classes))
        weights = np.append(weights, [0.5] * classes)
    model = (
        LogisticRegression(max_iter=200, warm_start=True) if classes > 1 else Ridge(solver="lsqr", tol=1e-6)
    )
    for penalty in penalties:
        with one_blas_thread(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(**{"C": 1 / penalty} if classes > 1 else {"alpha": penalty}).fit(x, y, weights)
        found = np.vstack([np.atleast_2d(model.coef_).T, model.intercept_])
        yield np.hstack([0 * found, found]) if classes == 2 else found


def tuned_regression(train: Rows, valid: Rows | None, m: int) -> tuple[np.ndarray, float]:
    """Returns the best model of modality m, and its held-out loss.

    It lowers the penalty until that loss has risen twice in a row.
    """
    train = train.take(np.flatnonzero(train.present[:, m]))
    valid = None if valid is None else valid.take(np.flatnonzero(valid.present[:, m]))
    paths = [(regressions(part, m, _PENALTIES), held) for part, held in tuning_splits(train, valid)]
    scores: list[float] = []
    for _ in _PENALTIES:
        fits = ((next(path), held) for path, held in paths)
        scores.append(
            sum(held.weights @ losses(held.xs[m] @ w[:-1] + w[-1], held.targets) for w, held in fits)
        )
        if len(scores) > 2 and scores[-1] > scores[-2] > scores[-3] and scores[-1] > 1.02 * min(scores):
            break
    return next(regressions(train, m, _PENALTIES[[np.argmin(scores)]])), min(scores)
