"""The linear control: ridge on every modality's mean over time. scikit-learn fits it."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from mrlns_jax.backbones.base import Codes
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.frames import pooled
from mrlns_jax.losses import Task

_PENALTIES = np.logspace(-1, 5, 7)


class Linear(Baseline):
    needs_three = False

    def predict(self, codes: Codes, outputs: int, training: bool) -> Array:
        features = jnp.concatenate([pooled(x) for x in codes.extra], axis=-1)
        return nn.Dense(outputs, precision="highest", name="ridge")(features)


def fit_linear(
    features: np.ndarray, labels: np.ndarray, train: np.ndarray, valid: np.ndarray, task: Task
) -> Any:
    """The weights of `Linear`, from N×D features, with the penalty that does best on the `valid` rows."""
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(features[train].astype(np.float64))
    x, y = scaler.transform(features.astype(np.float64)), labels[:, None].astype(np.float64)
    if task != "regression":
        y = np.where(y == (np.arange(labels.max() + 1) if task == "multiclass" else 1), 1.0, -1.0)

    def error(ridge: Ridge) -> float:
        outputs = ridge.predict(x[valid]).reshape(len(valid), -1)
        if task == "regression":
            return np.abs(outputs - y[valid]).mean()
        return np.mean(
            (outputs.argmax(axis=1) if task == "multiclass" else outputs[:, 0] > 0) != labels[valid]
        )

    best = min((Ridge(penalty).fit(x[train], y[train]) for penalty in _PENALTIES), key=error)
    kernel = (np.atleast_2d(best.coef_) / scaler.scale_).T
    layer = {"kernel": np.float32(kernel), "bias": np.float32(best.intercept_ - scaler.mean_ @ kernel)}
    return {"predictor": {"ridge": layer}}, {}
