"""`linear` under an empty recipe, as in the sentiment tables and in run folders of format 1.

It is ridge regression, also for classes, and every standardised column weighs the same.
"""

from typing import Any

import numpy as np

from fit_jax.data.splits import Split
from mrlns_jax.target import Target

_PENALTIES = np.logspace(-1, 5, 7)


def ridge(x: np.ndarray, labels: np.ndarray, split: Split, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Returns the D×K kernel and the bias whose penalty does best on the validation rows."""
    from sklearn.linear_model import Ridge

    (train, valid, _), y = split, labels[:, None].astype(np.float64)
    if target.names:
        y = np.where(y == (np.arange(target.classes) if target.classes else 1), 1.0, -1.0)

    def error(model: Ridge) -> Any:
        outputs = model.predict(x[valid]).reshape(len(valid), -1)
        outputs = outputs if target.classes else outputs[:, 0]
        return np.mean(
            target.decode(outputs) != labels[valid] if target.names else abs(outputs - labels[valid])
        )

    best = min((Ridge(penalty).fit(x[train], y[train]) for penalty in _PENALTIES), key=error)
    return np.atleast_2d(best.coef_).T, best.intercept_
