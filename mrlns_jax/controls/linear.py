"""The control `linear`: logistic or ridge regression on all columns, with sequences averaged over time."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fit_jax.data.dataset import Dataset
from fit_jax.data.scales import balanced
from fit_jax.frames import Frames, Modality, pooled
from fit_jax.model import Trial, Weights
from mrlns_jax.backbones.base import task_outputs
from mrlns_jax.controls.regression import tuned_regression
from mrlns_jax.controls.ridge import ridge
from mrlns_jax.plus.samples import Samples, tabulate
from mrlns_jax.training.cross_validated import samples_of
from mrlns_jax.training.predictor import Predictor
from sweep_jax import Result, memory

_BYTES = 32  # for each feature of each row


def _joined(weights: Weights, block: Sequence[Modality]) -> Array:
    return jnp.hstack([pooled(x) for x in block])


def _widths(data: Dataset) -> list[int]:
    return [x.values.shape[2] if isinstance(x, Frames) else math.prod(x.shape[1:]) for x in data.values]


class Linear(Predictor):
    """A missing modality counts as its mean.

    The validation rows, or else folds, choose the penalty, and whether each column or each modality weighs
    the same in it. The second keeps a few columns from drowning beside thousands of pixels.
    """

    seeded = needs_validation = False

    def recipe(self) -> dict[str, Any]:
        return {"rules": 1} if self.config.get("recipe") is None else self.config["recipe"]

    def check(self, data: Dataset) -> None:
        if self.problem.bert:
            raise ValueError("linear cannot train BERT. Leave out that method, or `fine_tune`.")
        memory.require(_BYTES * len(data) * sum(_widths(data)), self.name, "Leave that method out.")

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        from sklearn.preprocessing import StandardScaler

        data, target = trial.data, self.problem.target
        x = self.apply(_joined, ({}, {}), data, np.arange(len(data))).astype(np.float64)
        train, valid, _ = data.split
        own = np.union1d(train, valid) if data.valid_is_drawn and self.recipe() else train
        scaler = StandardScaler(copy=False).fit(x[own])
        widths = _widths(data)
        for end, width, mask in zip(np.cumsum(widths), widths, data.proportional, strict=True):
            if mask is not None and len(varied := np.flatnonzero(scaler.var_[end - width : end] > 1e-12)):
                places = end - width + varied
                scaler.scale_[places] = balanced(scaler.scale_[places], mask[varied])[0]
        x = scaler.transform(x)

        def weights(kernel: np.ndarray, bias: np.ndarray) -> Weights:
            kernel = kernel / scaler.scale_[:, None]
            layer = {"kernel": np.float32(kernel), "bias": np.float32(bias - scaler.mean_ @ kernel)}
            return {"predictor": {"ridge": layer}}, {}

        if not self.recipe():
            return weights(*ridge(x, target.encode(data.labels), data.split, target))
        fitted = weights(*_regression(x, widths, samples_of(data, target, 0)))
        if data.valid_is_drawn:
            without = weights(*_regression(x, widths, samples_of(data, target, 0, all_rows=False)))
            fitted[1]["validation"] = self.outputs(without, data, data.split.valid)
        return fitted

    def exported(self, weights: Weights) -> Weights:
        return weights[0], {}

    def predict(self, weights: Weights, block: Sequence[Modality]) -> Array:
        layer = weights[0]["predictor"]["ridge"]
        outputs = jnp.matmul(_joined(weights, block), layer["kernel"], precision="highest") + layer["bias"]
        return task_outputs(outputs, self.problem.target.task)


def _regression(x: np.ndarray, widths: Sequence[int], samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Returns the D×K kernel and the bias, with K = 1 for two classes."""
    row_numbers = np.arange(len(x))[:, None]  # They stand in for the columns while the folds are made.
    samples = samples._replace(inputs=[row_numbers], present=row_numbers >= 0, proportional=())
    _, train, valid = tabulate(samples, warn=False)
    equal_modalities = np.repeat(np.sqrt(np.mean(widths) / np.array(widths)), widths)
    scalings = [np.ones(x.shape[1]), equal_modalities][: 1 + (max(widths) > 2 * min(widths))]
    found = []
    for scaling in scalings:
        held = valid and valid._replace(xs=[x[valid.rows] * scaling])
        model, loss = tuned_regression(train._replace(xs=[x[train.rows] * scaling]), held, 0)
        found.append((loss, model * np.append(scaling, 1)[:, None]))
    model = min(found, key=lambda each: each[0])[1]
    model = model[:, 1:] - model[:, :1] if samples.classes == 2 else model
    return model[:-1], model[-1]
