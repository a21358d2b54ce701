"""The control that ignores the pairs: principal components."""

from collections.abc import Sequence

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.model import Trial, Weights
from nested_vae_jax.models.coder import Coder, Width
from nested_vae_jax.pairs.components import fit_components, projected
from sweep_jax import Result, memory

_BYTES = 12  # for each training value


class PrincipalComponents(Coder):
    latent: Width = 10

    is_control = True

    def check(self, data: Dataset) -> None:
        super().check(data)
        values = len(data.split.train) * data.values[0][:1].size
        memory.require(_BYTES * values, "pca", "Leave that method out.")

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        data = trial.data
        return fit_components(data.values[0], data.split.train, self.latent, trial.seed, plain=True), {}

    def codes(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return projected(weights[0], x, rows).astype(np.float32)
