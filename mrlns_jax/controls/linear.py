"""The control `linear`: logistic or ridge regression on all columns, with sequences averaged over time."""

from typing import Any

import numpy as np

from fit_jax.frames import pooled
from mrlns_jax.controls.base import Control
from mrlns_jax.controls.regression import tuned_regression
from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.table import FeatureTable, Rows


def _joined(rows: Rows, scaling: np.ndarray) -> Rows:
    return rows._replace(xs=[np.hstack(rows.xs) * scaling], present=np.ones((len(rows.rows), 1), bool))


class LinearControl(Control):
    """A missing modality counts as its mean.

    The validation rows, or else folds, choose the penalty, and whether each column or each modality weighs
    the same in it. The second keeps a few columns from drowning beside thousands of pixels.
    """

    revision = 2

    @staticmethod
    def flatten(x: Any) -> np.ndarray:
        return np.asarray(pooled(x), np.float32)

    def fit_table(self, table: FeatureTable, seed: int) -> Arrays:
        widths, found = np.array([x.shape[1] for x in table.train.xs]), []
        scalings = [np.ones(widths.sum()), np.repeat(np.sqrt(widths.mean() / widths), widths)]
        for scaling in scalings[: 1 + (widths.max() > 2 * widths.min())]:
            valid = table.valid and _joined(table.valid, scaling)
            model, loss = tuned_regression(_joined(table.train, scaling), valid, 0)
            found.append((loss, model * np.append(scaling, 1)[:, None]))
        model = min(found, key=lambda each: each[0])[1]
        model = model[:, 1:] if self.problem.target.task == "binary" else model
        return {"predictor": {"ridge": {"kernel": model[:-1], "bias": model[-1]}}}

    def block_outputs(self, model: Arrays, xs: list[np.ndarray], seen: np.ndarray) -> np.ndarray:
        layer = model["predictor"]["ridge"]
        outputs = np.hstack(xs) @ layer["kernel"] + layer["bias"]
        return np.hstack([0 * outputs, outputs]) if self.problem.target.task == "binary" else outputs
