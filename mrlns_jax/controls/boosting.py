"""The control `boosting`: LightGBM on the joined columns."""

import numpy as np

from mrlns_jax.controls.base import Control
from mrlns_jax.experts.boosting import boosted_outputs, joint_boosted
from mrlns_jax.experts.features import Arrays, joined, raw
from mrlns_jax.experts.table import FeatureTable, baseline


class BoostingControl(Control):
    """It is the joint expert of the family `boosting`, so folds choose its number of rounds."""

    seeded = True

    def fit_table(self, table: FeatureTable, seed: int) -> Arrays:
        train = table.training_rows("raw")
        trees = joint_boosted(joined(train.xs, train.present), train, seed)[-1]
        return {"trees": trees, "prior": train.prior, "structure": table.forms["structure"]}

    def block_outputs(self, model: Arrays, xs: list[np.ndarray], seen: np.ndarray) -> np.ndarray:
        found = boosted_outputs(model["trees"], joined(raw(model["structure"], xs), seen), model["prior"])
        return np.where(seen.any(axis=1, keepdims=True), found, baseline(model["prior"]))
