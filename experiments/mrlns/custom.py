"""MRLNS on a user's own modalities."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, as_user_error, choices
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, ReportTable, Trained, setting_name
from experiments.mrlns import latest, verdicts
from experiments.mrlns.coverage import coverage_tables
from experiments.mrlns.partition import Partition, partition, warn_of_absent_classes
from experiments.mrlns.scorer import Scorer
from experiments.mrlns.study import OPTIMISM, ModalityStudy, shapes
from experiments.readers import labelled
from experiments.readers.gathered import as_inputs, gathered, open_to_train
from experiments.readers.overview import columns_table, encoder_notes, fingerprinted
from experiments.readers.own_data import named
from experiments.readers.source import Source
from fit_jax.data.dataset import Dataset
from fit_jax.data.kinds.sequence import framed
from fit_jax.data.review import warn_of_suspects
from fit_jax.data.splits import Split
from fit_jax.fitted import Fitted
from mrlns_jax.audit.intervals import Estimate
from mrlns_jax.audit.scores import predictions
from mrlns_jax.family import CONTROLS, grid_kind
from mrlns_jax.target import Target
from mrlns_jax.training.predictor import Problem
from sweep_jax.blocks import fingerprint


class Custom(ModalityStudy):
    """Features, and labels that are values, are standardised by the training rows of each fold."""

    pooled = True

    def __init__(self, settings: Settings, record: Record) -> None:
        super().__init__(settings, record)
        options = self.options
        given = {"label": options.label, "split": options.split}
        as_labels = [options.label or "label", options.split, options.group]
        source = open_to_train(options, as_labels, options.modalities)
        flags = {"label": "label"} | named(source, given)
        if options.group:  # A format's default group is its class, which only NestedVAE wants.
            flags["group"] = options.group
        names = options.modalities or source.defaults.get("modalities")
        if not names:
            raise UserError(
                f"Give --modalities, what to learn from in {source.where}. {choices('', source.names)}"
            )
        if flags["label"].casefold() in map(str.casefold, names):
            raise UserError(f"--modalities includes the label '{flags['label']}'. Leave it out.")
        columns, features = gathered(source, flags, "modalities", dict.fromkeys(names))
        labels, classes = labelled.labels(flags["label"], columns["label"], options.task)
        with as_user_error("--label: "):
            known = np.unique(labels).tolist() if classes else []
            truth = Target.of_classes(known).numbers(labels) if classes else labels
        self._inputs = functools.cache(functools.partial(as_inputs, features, options.kinds))
        values = [each.values for each in self._inputs(grid_kind("net", self.config())).values()]
        parts = partition(source, flags, columns, values, truth, classes, options.folds)
        if any(np.ptp(truth[split.train]) == 0 for split in parts.splits):
            raise UserError(
                f"--label: '{flags['label']}' has a single class in the training rows. Correct --split."
            )
        if classes:
            warn_of_absent_classes(parts.splits, truth, known)
        self.names, self._has_split = [each.name for each in features], "split" in flags and not options.folds
        self.folds = [{"fold": fold + 1} for fold in range(options.folds)] if options.folds else [{}]
        self._labels_as_given, self._classes, self._parts = labels, known, parts
        self._splits = dict(zip(map(setting_name, self.folds), parts.splits, strict=True))
        dated = "" if self._has_split else self._add_latest(source, truth)
        self._encoded: dict[tuple[str, str], Dataset] = {}
        self._first, *_ = (
            self.data(Case(m, 0, fold, {})) for fold in self.folds for m in ("net", *self.methods)
        )
        warn_of_suspects(self._unencoded(parts.splits[0], grid_kind("net", self.config())), classes)
        self.fingerprint = self._fingerprint(values, truth, parts)
        self._scorer = Scorer(known, truth, len(features))
        self.criterion, metrics = (self._scorer.metrics[0], not classes), self._scorer.metrics
        self.tables = {"Test rows": metrics, "Validation rows": [f"valid_{metric}" for metric in metrics]}
        task, data = f"Classification into {len(known)} classes" if classes else "Regression", self._first
        self.notes = [f"{task} of '{flags['label']}' from {shapes(data)}. {parts.note}{dated}", OPTIMISM]
        self.notes += encoder_notes(data)
        self.title = f"MRLNS on your data: predicting '{flags['label']}'"
        if options.controls:
            self._add_controls()

    def cases(self, method: str) -> list[Case]:
        """The runs on the latest rows have no validation scores, so they take no part in any choice."""
        cases = super().cases(method)
        if setting_name(latest.LATEST) in self._splits and method in (*self.options.methods, "constant"):
            cases += [replace(case, fold=latest.LATEST) for case in cases if case.fold == self.folds[0]]
        return cases

    def data(self, case: Case) -> Dataset:
        """Encodes the data of each fold once, for each way in which the methods read an N×T×D array."""
        key = fold, kind = setting_name(case.fold), grid_kind(case.method, self.config())
        if key not in self._encoded:
            data = self._unencoded(self._splits[fold], kind)
            self._encoded[key] = self.record.encoded(data, f"modalities as {kind} of {fold}")
        return self._encoded[key]

    def final_data(self, case: Case) -> Dataset:
        """A user's own validation rows stay marked, since `mrlns_plus` checks the modalities on them."""
        train, valid, test = self._parts.splits[0]
        rows = np.union1d(train, valid) if self._has_split else np.union1d(np.union1d(train, valid), test)
        self._splits[setting_name(case.fold)] = Split(rows)
        marked = case.method == "mrlns_plus" and not self._parts.valid_is_drawn
        return replace(self.data(case), split=Split(rows, valid if marked else valid[:0]))

    def problem(self, case: Case, data: Dataset) -> Problem:
        values = data.labels[data.split.train]
        target = Target.of_classes(self._classes) if self._classes else Target.of_values(values)
        return Problem(target, tuple(self.names))

    def scores(self, outputs: np.ndarray, labels: np.ndarray, target: Target) -> dict[str, float]:
        return self._scorer.clean(predictions(outputs, target), labels)

    def evaluate(self, case: Case, fitted: Fitted) -> dict[str, float]:
        data = self.data(case)
        if case.fold == latest.LATEST:
            return self._scorer.of_test_rows(case, fitted, data)
        scores = self._scorer.of_test_rows(case, fitted, data) | self.validation_scores(fitted, data)
        asked_for = case.method in self.options.methods
        return scores | self.audited(fitted, data, data.split.test) if asked_for else scores

    def audit(self) -> verdicts.Audit | str:
        """A split of the user's own is kept, since its test rows may differ in kind."""
        (train, valid, test), data = self._first.split, self._first
        rows = (np.union1d(train, valid), test) if self._has_split else (np.arange(len(data)),)
        return verdicts.audited(data, not self.criterion[1], *rows, costs=self.costs)

    def examine(self, results: pd.DataFrame, finished: Mapping[str, Sequence[Trained]]) -> list[str]:
        """The score on the latest rows comes first if it is clearly worse."""
        usual = {
            name: [run for run in runs if run[0].fold != latest.LATEST] for name, runs in finished.items()
        }
        findings = super().examine(results, usual)
        if not self._leader:
            return findings
        (leader, ((chosen, _), *_)), (name, lower) = self._leader, self.criterion
        runs = [
            (case, fitted, self.data(case))
            for case, fitted in finished[leader.method]
            if case.fold == latest.LATEST and case.swept == chosen.swept
        ]
        if not (estimate := self._scorer.estimate(runs, 1)):
            return findings
        scores = self._estimates[leader.method], estimate
        text, worse = latest.finding(leader.label, *scores, name, self.metric_titles()[name], lower)
        return [text, *findings] if worse else [*findings, text]

    def comparisons(self) -> list[tuple[str, str]]:
        return []  # `examine` compares the methods over rows too, and not only over seeds.

    def test_predictions(self, case: Case, fitted: Fitted) -> np.ndarray:
        return self._scorer.predicted(case, fitted, self.data(case))["clean"]

    def estimate(self, runs: Sequence[Trained]) -> Estimate | None:
        """Returns the intervals of every metric, over the test rows of all folds."""
        return self._scorer.estimate(
            [(case, fitted, self.data(case)) for case, fitted in runs], len(self.folds)
        )

    def own_tables(self, results: pd.DataFrame) -> list[ReportTable]:
        runs = self._leader[1] if self._leader else []
        first = [(fitted, self.data(case)) for case, fitted in runs if case.seed == runs[0][0].seed]
        return super().own_tables(results) + coverage_tables(first) + columns_table(self._first)

    def _add_latest(self, source: Source, truth: np.ndarray) -> str:
        """Adds a split by time if the rows have dates, and returns a sentence on it."""
        if (days := latest.dates_of([table.frame for table in source.tables], source.wanted.kinds)) is None:
            return ""
        split = latest.latest_split(
            days, truth if self._classes else np.zeros(len(truth)), self._parts.groups
        )
        if split is None or np.ptp(truth[split.train]) == 0:
            return ""
        self._splits[setting_name(latest.LATEST)] = split
        return f" The setting latest=1 tests on the latest rows by '{days.name}', and has {split.sizes}."

    def _unencoded(self, split: Split, kind_of_3d: str) -> Dataset:
        inputs, parts = self._inputs(kind_of_3d), self._parts
        return Dataset(
            inputs, split, self._labels_as_given, parts.groups, valid_is_drawn=parts.valid_is_drawn
        )

    def _fingerprint(self, values: list[Any], truth: np.ndarray, parts: Partition) -> str:
        sequences = grid_kind("net", self.config()) == "sequence"
        arrays = [
            framed(x) if sequences and x.ndim == 3 else x.reshape(len(x), *x.shape[1:] or [1])
            for each in values
            for x in fingerprinted(each)
        ]
        rows = (part.astype(np.int64) for split in self._splits.values() for part in split)
        return fingerprint(*jax.tree.leaves([arrays, truth, *rows, parts.groups]))

    def _add_controls(self) -> None:
        for control in (name for name in CONTROLS if name not in self.methods):
            trial = self.trial(self.cases(control)[0])
            try:
                trial.model.check(trial.data)
                self.methods.append(control)
            except MemoryError:
                self.notes.append(f"The control {control} is left out, as it would not fit in memory.")
