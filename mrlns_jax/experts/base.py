"""What `mrlns_plus` asks of a family of experts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fit_jax.settings import Configurable
from mrlns_jax.experts.features import Arrays, Form
from mrlns_jax.experts.table import Rows
from sweep_jax import Result, Run

# What a family makes of B rows: the B×M×K outputs of each modality's own expert, and a function from a B×M
# mask of the modalities that it may see to the joint expert's B×K outputs. For values K is 1.
ExpertOutputs = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]


def by_fold(experts: dict[str, list[Any]], **shared: Any) -> list[Arrays]:
    """From each expert's list of models to a list of all experts' models."""
    return [dict(zip(experts, fits, strict=True)) | shared for fits in zip(*experts.values(), strict=True)]


class Expert(Configurable, ABC):
    """A family with one expert for each modality, and a joint one for all. It holds no weights and no data.

    An output is evidence: a value less the mean, or log-probabilities less the log prior. The fusion chooses
    its scale. A family that the engine trains also overrides `runs` and `sweep_arguments`.
    """

    form: Form = "softened"  # of the columns that it reads
    by_default = True  # whether `plus_experts` has it unless the user says otherwise

    def runs(self, train: Rows, seed: int) -> list[Run]:
        """Returns a run for each fold, which leaves that fold out."""
        return []

    def sweep_arguments(self, train: Rows) -> dict[str, Any]:
        """Returns the `build`, `data` and `epochs` of the `Sweep` that trains the runs of every seed."""
        return {}

    @abstractmethod
    def fit(self, train: Rows, seed: int, results: Sequence[Result]) -> list[Arrays]:
        """Returns a model without each fold, and last the model for new rows. `results` are the runs'."""

    @abstractmethod
    def outputs(self, model: Arrays, xs: list[np.ndarray]) -> ExpertOutputs:
        """Applies one of those models to B rows. Outputs for a modality that a row lacks are never read."""
