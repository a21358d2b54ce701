"""The control that ignores the pairs: principal components."""

from collections.abc import Sequence

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.data.scales import unit_range
from fit_jax.model import Trial, Weights
from nested_vae_jax.coder import Coder, Width
from sweep_jax import Result, memory
from sweep_jax.blocks import blocks

_BYTES = 12  # for each training value


def _flat(x: np.ndarray) -> np.ndarray:
    return unit_range(x).reshape(len(x), -1)


class PrincipalComponents(Coder):
    latent: Width = 10

    def check(self, data: Dataset) -> None:
        super().check(data)
        values = len(data.split.train) * data.values[0][:1].size
        memory.require(_BYTES * values, "pca", "Leave that method out.")

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        from sklearn.decomposition import PCA

        train = _flat(trial.data.values[0][trial.data.split.train])
        pca = PCA(min(self.latent, *train.shape), random_state=trial.seed).fit(train)
        return {"mean": pca.mean_, "components": pca.components_}, {}

    def codes(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        mean, components = weights[0]["mean"], weights[0]["components"]
        return np.concatenate([(_flat(block) - mean) @ components.T for block in blocks(x, rows)])
