"""The control `late`: a tuned linear model for each modality, combined over those that are present."""

import numpy as np

from mrlns_jax.controls.base import Control
from mrlns_jax.controls.regression import tuned_regression
from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.table import FeatureTable, baseline


class Late(Control):
    """Predicts π·Π_m pₘ/π over the modalities that are present, or the mean of their values."""

    revision = 2

    def fit_table(self, table: FeatureTable, seed: int) -> Arrays:
        count = len(table.train.xs)
        models = {str(m): tuned_regression(table.train, table.valid, m)[0] for m in range(count)}
        return {"models": models, "prior": table.train.prior}

    def block_outputs(self, model: Arrays, xs: list[np.ndarray], seen: np.ndarray) -> np.ndarray:
        base, parts = baseline(model["prior"]), [model["models"][str(m)] for m in range(len(xs))]
        own = np.stack([x @ part[:-1] + part[-1] - base for x, part in zip(xs, parts, strict=True)])
        total = np.einsum("bm,mbk->bk", seen, own)
        return base + (total if len(base) > 1 else total / np.maximum(seen.sum(axis=1, keepdims=True), 1))
