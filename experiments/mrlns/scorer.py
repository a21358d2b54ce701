"""Scores a user's test rows as they are, with modalities missing, and with modalities in conflict."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.study import Case
from fit_jax.data.dataset import Dataset
from fit_jax.fitted import Fitted
from mrlns_jax import sentiment_metrics
from mrlns_jax.audit.intervals import Estimate, jackknife
from mrlns_jax.audit.scores import class_scores, predictions
from mrlns_jax.audit.variants import outputs_of, with_conflict, with_missing

_Predictions = dict[str, np.ndarray]  # by condition: "clean", "missing" and "conflict"


def under_each_condition(fitted: Fitted, data: Dataset, seed: int) -> _Predictions:
    """Predicts the test rows. The seed decides what is missing or in conflict, the same for every method."""
    rows, target, rng = data.split.test, fitted.model.problem.target, np.random.default_rng(seed)
    outputs = {"clean": fitted.model.outputs(fitted.weights, data, rows)}
    if len(data.inputs) > 1:
        outputs["missing"] = outputs_of(fitted, data, with_missing(data, rows, rng))
        outputs["conflict"] = outputs_of(
            fitted, data, with_conflict(data, rows, rng, bool(target.names)), seed
        )
    return {condition: predictions(each, target) for condition, each in outputs.items()}


class Scorer:
    """`truth` holds every row's class number or value. `metrics` lists the names, the criterion first."""

    def __init__(self, classes: Sequence[Any], truth: np.ndarray, modalities: int) -> None:
        self._truth, self._classifies = truth, bool(classes)
        if classes:
            self._clean = ["accuracy", "balanced_accuracy", "macro_f1", "auc", "log_loss"]
        else:
            self._clean = ["mae", "corr"]
        self._conditions = ["missing", "conflict"] if modalities > 1 else []
        self.metrics = [*self._clean, *(f"{self._clean[0]}_{condition}" for condition in self._conditions)]
        self._predictions: dict[str, _Predictions] = {}

    def clean(self, predicted: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        scores = (class_scores if self._classifies else sentiment_metrics)(predicted, labels)
        return {name: scores[name] for name in self._clean}

    def scores(
        self, predicted: _Predictions, labels: np.ndarray, kept: Any = slice(None)
    ) -> dict[str, float]:
        """Returns all `metrics` of the `kept` rows."""
        scores, labels = self.clean(predicted["clean"][kept], labels[kept]), labels[kept]
        for condition in self._conditions:
            own = predicted[condition][kept]
            each = own.argmax(axis=1) == labels if self._classifies else np.abs(own - labels)
            scores[f"{self._clean[0]}_{condition}"] = each.mean()
        return scores

    def of_test_rows(self, case: Case, fitted: Fitted, data: Dataset) -> dict[str, float]:
        return self.scores(self.predicted(case, fitted, data), self._truth[data.split.test])

    def estimate(self, runs: Sequence[tuple[Case, Fitted, Dataset]], folds: int) -> Estimate | None:
        """Sums up one method's runs, of the seeds that finished every fold. The jackknife pools the folds."""
        by_seed, means, scores = defaultdict(list), {}, []
        for run in runs:
            by_seed[run[0].seed].append(run)
        for seed, own in ((seed, own) for seed, own in by_seed.items() if len(own) == folds):
            means[seed] = pd.DataFrame([self.of_test_rows(*run) for run in own]).mean()
            rows, parts = (
                np.concatenate([data.split.test for *_, data in own]),
                [self.predicted(*r) for r in own],
            )
            pooled = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
            scores.append(functools.partial(self.scores, pooled, self._truth[rows]))
        if not scores:
            return None
        groups = runs[0][2].groups
        return jackknife(pd.DataFrame(means).T, scores, rows if groups is None else groups[rows])

    def predicted(self, case: Case, fitted: Fitted, data: Dataset) -> _Predictions:
        """Returns a run's predictions of its test rows, which are computed once."""
        if case.name not in self._predictions:
            self._predictions[case.name] = under_each_condition(fitted, data, case.seed)
        return self._predictions[case.name]
