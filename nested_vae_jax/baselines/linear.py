"""The control that uses the pairs but no network: NestedVAE's linear twin."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from fit_jax.model import Trial, Weights
from nested_vae_jax.models.coder import Coder
from nested_vae_jax.models.twin import fit_twin, twin_codes
from nested_vae_jax.pairs.held_out import split_pairs
from sweep_jax import Result


class LinearTwin(Coder):
    linear_latent: Annotated[int, "The width of the linear twin's code.", "[1, 256]"] = 16

    is_control = True
    revision = 2

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        pair_split = split_pairs(trial.data, trial.seed)
        twin = fit_twin(trial.data, pair_split, self.linear_latent, trial.seed)
        held = twin_codes(twin.pilot, trial.data.values[0], pair_split.held.rows)
        return twin.weights, {"threshold": np.array(pair_split.held.threshold(held))}

    def codes(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return twin_codes(weights[0], x, rows).astype(np.float32)
