"""What the experiments of `mrlns` share: scores on held-out rows, the audit, and what their reports show."""

import functools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from experiments.harness.conclusion import Candidate, candidates
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Picture, ReportTable, Study, Trained, setting_name
from experiments.mrlns import audit, intervals, pictures, titles, verdicts
from experiments.mrlns.verdicts import Audit
from fit_jax.data.dataset import Dataset
from fit_jax.fitted import Fitted
from fit_jax.metric import Metric
from mrlns_jax.audit.ablations import ablations
from mrlns_jax.audit.intervals import Estimate, mean_of_rows
from mrlns_jax.audit.scores import predictions
from mrlns_jax.methods import BASELINES, METHODS
from mrlns_jax.networks.bert import Bert
from mrlns_jax.plots.scoring import row_scores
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

    def __init__(self, settings: Settings, record: Record) -> None:
        super().__init__(settings, record)
        self._estimates: dict[str, Estimate] = {}
        self._leader: tuple[Candidate, list[Trained]] | None = None

    @abstractmethod
    def scores(self, outputs: np.ndarray, labels: np.ndarray, target: Target) -> dict[str, float]:
        """Returns the metrics of a model's outputs, against values or class numbers."""

    def audit(self) -> Audit | str:
        """Returns what `verdicts.audited` gives."""
        return "The causes in this data are known."

    @functools.cached_property
    def costs(self) -> dict[str, float]:
        return verdicts.costs_of(getattr(self.options, "costs", ()), self.names)

    def cases(self, method: str) -> list[Case]:
        _ = self.costs  # A mistake in them is named before anything is trained.
        return super().cases(method)

    @functools.cached_property
    def stored_audit(self) -> Audit | str:
        """The run folder keeps it, since it takes a fit of its own. Other costs take another."""
        if self.record.get("costs") != self.costs:
            self.record.update(audit=verdicts.stored(self.audit()), costs=self.costs)
        return verdicts.restored(self.record["audit"])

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

    def test_predictions(self, case: Case, fitted: Fitted) -> np.ndarray:
        """Returns the log-probabilities or the values that a run gives its test rows."""
        data = self.data(case)
        outputs = fitted.model.outputs(fitted.weights, data, data.split.test)
        return predictions(outputs, fitted.model.problem.target)

    def estimate(self, runs: Sequence[Trained]) -> Estimate | None:
        """Returns one method's mean absolute error with its interval. A study with folds overrides this."""
        data = self.data(runs[0][0])
        rows = data.split.test
        errors = [row_scores(self.test_predictions(*run), data.labels[rows], classes=False) for run in runs]
        return mean_of_rows("mae", errors, rows if data.groups is None else data.groups[rows])

    def metric_titles(self) -> dict[str, Metric]:
        return self._titles

    def examine(self, results: pd.DataFrame, finished: Mapping[str, Sequence[Trained]]) -> list[str]:
        """Tells which set to keep, how good the chosen method is, which it beats, and each verdict."""
        asked_for = []
        for each in candidates(self, results):
            runs = [run for run in finished[each.method] if setting_name(run[0].swept) == each.choice]
            if estimate := self.estimate(runs):
                self._estimates[each.method] = estimate
                asked_for += [(each, runs)] if each.method in self.options.methods else []
        if "constant" in self._estimates:  # Chance is what that control scores, so that it has one value.
            for name, score in self._estimates["constant"].by_seed.mean().dropna().items():
                self._titles[name] = self._titles[name]._replace(chance=score)
        advice = verdicts.advice(self.stored_audit)
        if not asked_for:
            return [*advice, verdicts.finding(self.stored_audit)]
        asked_for.sort(key=lambda each: self.is_control(each[0].method))
        self._leader, name = asked_for[0], self.criterion[0]
        leader = self._leader[0]
        subject, swept = leader.label, len(self.settings.grid()) > 1
        rivals = sum(self.is_control(each.method) == self.is_control(leader.method) for each, _ in asked_for)
        if rivals > 1 or swept:
            subject = f"The validation rows choose {leader.label}, which"
        if len(asked_for) > 1 or swept:
            self.notes.append(f"--mode=predict uses {leader.label}, unless --methods names another.")
        if len(asked_for) > 1 and swept:
            best = "; ".join(each.label for each, _ in asked_for)
            self.notes.append(f"Each method is shown at its best setting on the validation rows: {best}.")
        return [
            *advice,
            f"{subject} has {intervals.score(self._estimates[leader.method], name, self._titles[name])}.",
            *intervals.comparison(self._estimates, leader.method, *self.criterion, self._unit),
            verdicts.finding(self.stored_audit),
        ]

    def own_tables(self, results: pd.DataFrame) -> list[ReportTable]:
        name = self.criterion[0]
        found = intervals.tables(self._estimates, self._leader[0].method, self._unit) if self._leader else []
        found += verdicts.tables(self.stored_audit)
        return found + audit.tables(results, self.names, name, self.metric_titles()[name].title)

    def pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        name = self.criterion[0]
        yield from pictures.choice(self.stored_audit, self._titles[name])
        if self._estimates:
            yield pictures.comparison(self._estimates, name, self._titles[name])
        yield from pictures.audit(self.stored_audit)
        if self._leader:
            leader, runs = self._leader
            if (table := audit.mean_ablations(leader.rows(self, results), self.names, name)) is not None:
                yield pictures.missing(
                    table, self._titles[name], leader.method, self._estimates[leader.method].rows
                )
            yield from self._prediction_pictures(leader.method, runs)

    def _prediction_pictures(self, method: str, runs: Sequence[Trained]) -> Iterator[Picture]:
        """Draws the first seed alone, so that each test row counts once."""
        seed, target = runs[0][0].seed, runs[0][1].model.problem.target
        runs = [(case, fitted) for case, fitted in runs if case.seed == seed]
        predicted = np.concatenate([self.test_predictions(*run) for run in runs])
        labels = target.numbers(self._labels([case for case, _ in runs], "test"))
        predicted = np.exp(predicted) if target.names else predicted
        return pictures.predictions(predicted, labels, target.names, f"{method} (seed {seed})")

    def _labels(self, cases: Sequence[Case], part: str) -> np.ndarray:
        """Returns the labels of one part of the split, for each case in turn."""
        return np.concatenate([data.labels[getattr(data.split, part)] for data in map(self.data, cases)])

    @functools.cached_property
    def _folds_of_one_run(self) -> list[Case]:
        return self.cases(self.methods[0])[: len(self.folds)]

    @property
    def _unit(self) -> str:
        """What the intervals resample."""
        return "rows" if self.data(self._folds_of_one_run[0]).groups is None else "groups"

    @functools.cached_property
    def _titles(self) -> dict[str, Metric]:
        """Chance is that of the test rows. The validation rows show none, as a second value would confuse."""
        cases = self._folds_of_one_run
        target = self.problem(cases[0], self.data(cases[0])).target
        chances = self._chances(target.numbers(self._labels(cases, "test")), target)
        return titles.titled(chances) | titles.titled({}, "valid_")

    def _chances(self, labels: np.ndarray, target: Target) -> dict[str, float]:
        if target.names:
            return titles.class_chances(labels)
        return titles.value_chances(labels, lambda values: self.scores(target.encode(values), labels, target))

    def comparisons(self) -> list[tuple[str, str]]:
        """Compares each method on the backbone with the simpler ones, and the last with the baselines."""
        order = [method for method in ("linear", *METHODS, "mrlns_plus") if method in self.options.methods]
        ladder = [(method, control) for index, method in enumerate(order) for control in order[:index]]
        return ladder + [(last, m) for last in order[-1:] for m in BASELINES if m in self.options.methods]
