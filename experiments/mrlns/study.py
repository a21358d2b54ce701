"""What the experiments of `mrlns` share: training on labelled modalities, and the audit."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Study, Table
from experiments.mrlns import audit
from mrlns_jax.audit import ablations, complement_figures
from mrlns_jax.bert import Bert
from mrlns_jax.config import Config
from mrlns_jax.inference import Inference
from mrlns_jax.methods import BASELINES, TERMS, network
from mrlns_jax.model import Model, Weights
from mrlns_jax.target import Target
from sweep_jax import Run, Sweep, shuffled_batches


class ModalityStudy(Study):
    """Subclasses set the arrays that runs train on, one row per sample, and the modalities' `names`."""

    inputs: tuple[Any, ...]
    names: Sequence[str]
    labels: np.ndarray
    target: Target
    valid_rows: np.ndarray | None = None
    text_encoder: Bert | None = None

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._inferences: dict[str, Inference] = {}

    @abstractmethod
    def train_rows(self, case: Case) -> np.ndarray:
        """They depend on the seed and the fold alone."""

    @abstractmethod
    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """The metrics of a model's outputs, against labels as the user has them."""

    def check(self) -> None:
        """Refuses models that do not suit the modalities. Call it once they are set."""
        for method in self.options.methods:
            if network(method, self.config()).needs_three and len(self.names) != 3:
                flag = f"--backbone={self.config().backbone}" if method in TERMS else f"--methods={method}"
                raise UserError(
                    f"{flag} needs three modalities (text, audio and vision), and the data gives "
                    f"{', '.join(self.names)}. Name three in --modalities, or choose another model."
                )

    def config(self, **swept: Any) -> Config:
        return self.settings.config(**swept)

    def model(self, case: Case, **traced: float) -> Model:
        encoder = None if case.method == "linear" else self.text_encoder
        return Model(case.method, self.config(**{**case.swept, **traced}), self.target, text_encoder=encoder)

    def sweep(
        self, method: str, cases: Sequence[Case], placement: Mapping[str, Any]
    ) -> tuple[Sweep, list[Run]] | None:
        if method == "linear":
            return None
        options, recipe = self.settings.options(**cases[0].swept), self.model(cases[0]).recipe
        size = options.batch_size or recipe.batch_size
        runs = [
            Run(c.name, c.seed, shuffled_batches(self.train_rows(c), size, c.seed), c.traced, self.valid_rows)
            for c in cases
        ]
        sweep = Sweep(
            lambda **traced: self.model(cases[0], **traced).method(),
            {"inputs": self.inputs, "label": self.labels},
            epochs=options.epochs,
            patience=None if self.valid_rows is None else options.patience or recipe.patience,
            precision=self.config().precision,
            **placement,
        )
        return sweep, runs

    def inference(self, case: Case) -> Inference:
        """The methods on a backbone infer alike, so they share it."""
        name = f"{case.method in TERMS or case.method} {case.swept.get('code_width')}"
        if name not in self._inferences:
            self._inferences[name] = Inference(self.model(case))
        return self._inferences[name]

    def audited_scores(
        self, case: Case, weights: Weights, inputs: Any, rows: np.ndarray, labels: np.ndarray
    ) -> dict[str, float]:
        """The `scores` of held-out `rows` that have these `labels`, and the audit's metrics."""
        inference, metric = self.inference(case), self.criterion[0]
        outputs = ablations(inference, weights, inputs, rows)
        metrics = audit.ablation_metrics(outputs, metric, lambda each: self.scores(each, labels)[metric])
        if "complement" in weights[0]:
            metrics |= audit.complement_metrics(complement_figures(inference, weights, inputs, rows, labels))
        return self.scores(outputs.whole, labels) | metrics

    def findings(self, results: pd.DataFrame) -> list[str]:
        return [audit.finding(results, self.names, *self.criterion)]

    def own_tables(self, results: pd.DataFrame) -> list[Table]:
        return audit.tables(results, self.names, *self.criterion)

    def comparisons(self) -> list[tuple[str, str]]:
        """Each method on the backbone against the simpler ones, and the last against the baselines."""
        asked = self.options.methods
        order, rivals = [m for m in ("linear", *TERMS) if m in asked], [m for m in BASELINES if m in asked]
        ladder = [(method, control) for index, method in enumerate(order) for control in order[:index]]
        return ladder + [(last, rival) for last in order[-1:] for rival in rivals if rival != "linear"]
