"""What the controls that read the experts' table share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.model import Trial, Weights
from mrlns_jax.experts.features import Arrays, flattened
from mrlns_jax.experts.table import FeatureTable, Rows, column_blocks, require_memory, tabulate
from mrlns_jax.training.predictor import Predictor
from sweep_jax import Result


def tuning_splits(train: Rows, valid: Rows | None) -> list[tuple[Rows, Rows]]:
    """Pairs of rows to fit and rows to score: the validation rows if there are any, or else each fold."""
    if valid is not None and len(valid.rows):
        return [(train, valid)]
    sides = [train.folds == fold for fold in np.unique(train.folds)]
    splits = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in sides if not held.all()]
    return [(train.take(kept), train.take(held)) for kept, held in splits]


class Control(Predictor):
    """A scikit-learn model, kept as NumPy arrays.

    It trains on validation rows that we drew ourselves, and a second fit gives their held-out outputs.
    """

    seeded = needs_validation = False
    is_control = True
    flatten = staticmethod(flattened)

    @abstractmethod
    def fit_table(self, table: FeatureTable, seed: int) -> Arrays:
        """Tunes and fits the model."""

    @abstractmethod
    def block_outputs(self, model: Arrays, xs: list[np.ndarray], seen: np.ndarray) -> np.ndarray:
        """Returns B×K logits, or B×1 values. `seen` is B×M, and a modality that is not seen is zero."""

    def check(self, data: Dataset) -> None:
        super().check(data)
        require_memory(data, self.name)

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        data, seed = trial.data, trial.seed if self.seeded else 0
        params = self._params(data, seed)
        if not (data.valid_is_drawn and len(data.split.valid)):
            return params, {}
        without = self._params(replace(data, valid_is_drawn=False), seed)
        return params, {"validation": self.outputs((without, {}), data, data.split.valid)}

    def outputs(self, weights: Weights, data: Dataset, rows: np.ndarray) -> np.ndarray:
        blocks = column_blocks(weights[0]["columns"], data, rows, self.flatten)
        found = np.concatenate([self.block_outputs(weights[0], *block) for block in blocks])
        return self.problem.target.from_columns(found)

    def _params(self, data: Dataset, seed: int) -> Arrays:
        table = tabulate(data, self.problem.target, seed, flatten=self.flatten)
        return {"columns": table.columns} | self.fit_table(table, seed)
