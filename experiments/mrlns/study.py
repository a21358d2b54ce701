"""What the experiments of `mrlns` share: training on labelled modalities."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from experiments.harness.settings import Settings
from experiments.harness.study import Case, Study
from experiments.mrlns.settings import METHODS
from mrlns_jax.model import Model, Target
from sweep_jax import Result, Run, Sweep, shuffled_batches


class ModalityStudy(Study):
    """Subclasses set the arrays that runs train on, one row per sample."""

    inputs: tuple[np.ndarray, ...]
    labels: np.ndarray
    target: Target
    valid_rows: np.ndarray | None = None
    patience: int | None = None

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._infer: Callable[..., Any] | None = None

    @abstractmethod
    def train_rows(self, case: Case) -> np.ndarray:
        """They depend on the seed and the fold alone."""

    def sweep(self, method: str, cases: Sequence[Case]) -> tuple[Sweep, list[Run]] | None:
        if method not in METHODS:
            return None
        size = self.options.batch_size
        runs = [
            Run(
                case.name,
                case.seed,
                shuffled_batches(self.train_rows(case), size, case.seed),
                case.swept,
                self.valid_rows,
            )
            for case in cases
        ]
        sweep = Sweep(
            lambda **swept: Model(method, self.settings.config(**swept), self.target).method(),
            {"inputs": self.inputs, "label": self.labels},
            epochs=self.options.epochs,
            patience=self.patience,
        )
        return sweep, runs

    def infer(self, result: Result, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The main predictor's outputs, and [R_I, R_S] of each modality. All methods infer like `net`."""
        if self._infer is None:
            model = Model("net", self.settings.config(), self.target)
            self._infer = jax.jit(
                lambda params, inputs: (model.predict(params, inputs), model.codes(params, inputs))
            )
        outputs, codes = self._infer(
            {part: result.params[part] for part in ("extractor", "predictor")}, inputs
        )
        return np.asarray(outputs), np.concatenate(codes, axis=-1)

    def comparisons(self) -> list[tuple[str, str]]:
        order = [method for method in ("linear", *METHODS) if method in self.options.methods]
        return [(method, control) for index, method in enumerate(order) for control in order[:index]]
