"""The control `constant`, which ignores the inputs."""

from collections.abc import Sequence

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.model import Trial, Weights
from mrlns_jax.training.predictor import Predictor
from sweep_jax import Result


class Constant(Predictor):
    """Predicts the classes' shares in training, or the median value, which has the least absolute error."""

    seeded = needs_validation = False
    is_control = True

    def check(self, data: Dataset) -> None:
        """Any data will do."""

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        data, target, rows = trial.data, self.problem.target, trial.data.split.train
        labels = target.encode(data.labels[rows])
        weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        if target.names:  # Half a row of each class keeps the log loss finite for one that training lacks.
            logits = np.log(np.bincount(labels, weights / weights.mean(), len(target.names)) + 0.5)
            output = logits if target.classes else logits[1] - logits[0]
        else:
            output = np.quantile(labels, 0.5, weights=weights, method="inverted_cdf")
        return {"output": np.asarray(output)}, {}

    def outputs(self, weights: Weights, data: Dataset, rows: np.ndarray) -> np.ndarray:
        return np.repeat(weights[0]["output"][None], len(rows), axis=0)
