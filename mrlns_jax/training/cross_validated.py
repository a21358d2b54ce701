"""The base of the methods that tune themselves on folds, and read only the modalities that a row has."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.frames import Frames
from fit_jax.model import Trial, Weights
from mrlns_jax.plus.samples import Samples
from mrlns_jax.target import Target
from mrlns_jax.training.predictor import Predictor
from sweep_jax import Result, memory

_BYTES = 24  # for each column of each row
_COLUMNS_PER_CHANNEL = 7  # that sum up a sequence


def samples_of(data: Dataset, target: Target, seed: int, all_rows: bool = True) -> Samples:
    """Without `all_rows`, the validation rows stay out of training even if we drew them."""
    train, valid, _ = data.split
    if all_rows and data.valid_is_drawn:
        train, valid = np.union1d(train, valid), valid[:0]
    labels, classes = target.encode(data.labels), len(target.names)
    known = data.weights, data.groups, seed, data.proportional, list(data.inputs)
    return Samples(data.values, data.present, labels, classes, train, valid, *known)


class CrossValidated(Predictor):
    """Its weights are NumPy arrays, and it predicts without JAX.

    It trains on validation rows that we drew ourselves. The state then holds their held-out outputs.
    """

    needs_validation = False
    fit_samples: Callable[..., dict[str, Any]]  # from `Samples`
    log_outputs: Callable[..., np.ndarray]  # from weights, inputs, `present` and rows

    def recipe(self) -> dict[str, Any]:
        """The rules that choose its sizes and penalties have a number, so that a run folder keeps them."""
        return {"rules": 1}

    def check(self, data: Dataset) -> None:
        if self.problem.bert:
            raise ValueError(f"{self.name} cannot train BERT. Leave out that method, or `fine_tune`.")
        width = sum(
            _COLUMNS_PER_CHANNEL * x.values.shape[2] if isinstance(x, Frames) else x.size // len(x)
            for x in data.values
        )
        memory.require(_BYTES * len(data) * width, self.name, "Leave that method out.")

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        data, target, seed = trial.data, self.problem.target, trial.seed if self.seeded else 0
        params = type(self).fit_samples(samples_of(data, target, seed))
        if not data.valid_is_drawn:
            return params, {}
        without: Weights = type(self).fit_samples(samples_of(data, target, seed, all_rows=False)), {}
        return params, {"validation": self.outputs(without, data, data.split.valid)}

    def exported(self, weights: Weights) -> Weights:
        return weights[0], {}

    def outputs(self, weights: Weights, data: Dataset, rows: np.ndarray) -> np.ndarray:
        outputs = type(self).log_outputs(weights[0], data.values, data.present, rows)
        return outputs[:, 1] - outputs[:, 0] if self.problem.target.task == "binary" else outputs
