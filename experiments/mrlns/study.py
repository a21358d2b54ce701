"""What the experiments of `mrlns` share: scores on held-out rows, and the audit."""

import functools
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import pandas as pd

from experiments.harness.study import Case, Study, Table
from experiments.mrlns import audit, verdicts
from fit_jax.data.dataset import Dataset
from fit_jax.fitted import Fitted
from mrlns_jax.audit.ablations import ablations
from mrlns_jax.methods import BASELINES, METHODS
from mrlns_jax.networks.bert import Bert
from mrlns_jax.target import Target
from mrlns_jax.training.predictor import Problem

OPTIMISM = "Each run keeps its best epoch on the validation rows, so scores there are a little optimistic."


def shapes(data: Dataset) -> str:
    return ", ".join(f"'{each.name}' ({'×'.join(map(str, each.shape))})" for each in data.encodings)


class ModalityStudy(Study):
    """Subclasses set the modalities' `names`, the `target`, and the `bert` to fine-tune, if any."""

    names: Sequence[str]
    target: Target
    bert: Bert | None = None

    @abstractmethod
    def scores(self, outputs: np.ndarray, labels: np.ndarray, target: Target) -> dict[str, float]:
        """Returns the metrics of a model's outputs, against values or class numbers."""

    @abstractmethod
    def audit(self) -> dict[str, pd.DataFrame | str]:
        """Returns what `verdicts.audited` gives, by setting."""

    @functools.cached_property
    def audits(self) -> dict[str, pd.DataFrame | str]:
        return self.audit()

    def problem(self, case: Case, data: Dataset) -> Problem:
        return Problem(self.target, tuple(self.names), bert=self.bert)

    def evaluate(self, case: Case, fitted: Fitted) -> dict[str, float]:
        data = self.data(case)
        return self.audited(fitted, data, data.split.test) | self.validation_scores(fitted, data)

    def validation_scores(self, fitted: Fitted, data: Dataset) -> dict[str, float]:
        target, outputs = fitted.model.problem.target, fitted.model.validation_outputs(fitted.weights, data)
        scores = self.scores(outputs, target.numbers(data.labels[data.split.valid]), target)
        return {f"valid_{name}": score for name, score in scores.items()}

    def scored(self, fitted: Fitted, data: Dataset, rows: np.ndarray) -> dict[str, float]:
        target, outputs = fitted.model.problem.target, fitted.model.outputs(fitted.weights, data, rows)
        return self.scores(outputs, target.numbers(data.labels[rows]), target)

    def audited(self, fitted: Fitted, data: Dataset, rows: np.ndarray) -> dict[str, float]:
        """Returns the scores of held-out rows, and those without each modality."""
        target, metric = fitted.model.problem.target, self.criterion[0]
        labels = target.numbers(data.labels[rows])
        figures = ablations(fitted, data, rows, lambda outputs: self.scores(outputs, labels, target)[metric])
        return self.scored(fitted, data, rows) | audit.metrics(figures, metric)

    def findings(self, results: pd.DataFrame) -> list[str]:
        found = {setting: verdicts.finding(each) for setting, each in self.audits.items()}
        distinct = list(dict.fromkeys(found.values()))
        return (
            distinct if len(distinct) == 1 else [f"At {setting}: {text}" for setting, text in found.items()]
        )

    def own_tables(self, results: pd.DataFrame) -> list[Table]:
        return verdicts.tables(self.audits) + audit.tables(results, self.names, self.criterion[0])

    def comparisons(self) -> list[tuple[str, str]]:
        """Compares each method on the backbone with the simpler ones, and the last with the baselines."""
        order = [method for method in ("linear", *METHODS, "mrlns_plus") if method in self.options.methods]
        ladder = [(method, control) for index, method in enumerate(order) for control in order[:index]]
        return ladder + [(last, m) for last in order[-1:] for m in BASELINES if m in self.options.methods]
