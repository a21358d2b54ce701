"""The control `late`: a tuned linear model for each modality, combined over those that are present."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mrlns_jax.controls.regression import tuned_regression
from mrlns_jax.plus.features import Weights
from mrlns_jax.plus.fusion import constant, log_softmax
from mrlns_jax.plus.prediction import column_blocks, joined_outputs
from mrlns_jax.plus.samples import FOLDS, Samples, tabulate
from mrlns_jax.training.cross_validated import CrossValidated


def fit(samples: Samples, folds: int = FOLDS) -> Weights:
    """Tunes each modality's penalty on the validation rows, or by cross-validation if there are none."""
    columns, train, valid = tabulate(samples, folds)
    models = {str(m): tuned_regression(train, valid, m)[0] for m in range(len(train.xs))}
    return {"columns": columns, "models": models, "prior": train.prior}


def outputs(
    weights: Weights, inputs: Sequence[Any], present: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """N×K log-probabilities from π·Π_m pₘ/π over the modalities present, or N means of their values."""
    base, parts = constant(weights["prior"]), []
    for xs, seen in column_blocks(weights, inputs, present, rows):
        models = [weights["models"][str(m)] for m in range(len(xs))]
        own = np.stack([x @ model[:-1] + model[-1] - base for x, model in zip(xs, models, strict=True)])
        total, count = np.einsum("bm,mbk->bk", seen, own), np.maximum(seen.sum(axis=1, keepdims=True), 1)
        parts.append(log_softmax(base + total) if len(base) > 1 else base + total / count)
    return joined_outputs(parts)


class Late(CrossValidated):
    seeded = False
    fit_samples, log_outputs = fit, outputs
