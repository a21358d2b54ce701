"""Trains or loads every run of a study, and scores it."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from experiments.harness.folder import COLUMNS, RunFolder
from experiments.harness.metrics_log import MetricsLog
from experiments.harness.study import Case, Study, Trained, setting_name

_Row = tuple[Any, ...]  # of results.csv


@dataclass(frozen=True)
class Outcome:
    """`sound` holds each method's runs that did not diverge, and `results` their figures."""

    results: pd.DataFrame
    sound: dict[str, list[Trained]]
    failures: list[str]


def train_and_evaluate(study: Study, folder: RunFolder, train: bool, log: MetricsLog) -> Outcome:
    """With `train`, runs that are finished and scored are only read. Without it, all are scored again."""
    earlier = folder.read_results()
    known: dict[tuple[str, int, str], dict[str, float]] = defaultdict(dict)
    for method, seed, setting, metric, value in earlier.itertuples(index=False) if train else ():
        known[method, seed, setting][metric] = value
    rows: list[_Row] = []
    sound, failures = {}, []
    for done, method in enumerate(study.options.methods, start=1):
        runs = _runs(study, method, folder, train, log)
        failures += [
            f"{result.failure}. It is left out of the tables, and its last finite weights are kept. "
            "Try a lower --learning_rate in a new --workdir."
            for _, result in runs
            if result and result.failure
        ]
        sound[method] = [(case, result) for case, result in runs if not (result and result.failure)]
        scored = [
            (case, known.get((method, case.seed, case.setting)) or study.evaluate(case, result))
            for case, result in tqdm(
                sound[method], f"scoring {method}", leave=False, disable=not sys.stderr.isatty()
            )
        ]
        rows += [
            (method, c.seed, c.setting, name, float(v)) for c, scores in scored for name, v in scores.items()
        ]
        rows += _spanning_rows(study, scored)
        waiting = earlier[earlier.method.isin(study.options.methods[done:])]
        folder.write_results(pd.DataFrame([*rows, *waiting.itertuples(index=False)], columns=COLUMNS))
    return Outcome(pd.DataFrame(rows, columns=COLUMNS).astype({"value": float}), sound, failures)


def _runs(study: Study, method: str, folder: RunFolder, train: bool, log: MetricsLog) -> list[Trained]:
    cases, directory = study.cases(method), folder.checkpoints / method
    programs = defaultdict(list)
    results: dict[str, Any] = {}
    for case in cases:
        programs[tuple(item for item in case.swept.items() if item[0] not in case.traced)].append(case)
    for alike in programs.values():
        if work := study.sweep(method, alike):
            sweep, runs = work
            done = (
                sweep.train(runs, directory, progress=method, log=log)
                if train
                else sweep.restore(runs, directory)
            )
            results |= {run.name: result for run, result in zip(runs, done, strict=True)}
    log.settle(method, results)
    return [(case, results.get(case.name)) for case in cases]


def _spanning_rows(study: Study, scored: Sequence[tuple[Case, dict[str, float]]]) -> Iterator[_Row]:
    """The figures that span the folds, for each seed and swept setting whose runs are all sound."""
    by_seed = defaultdict(list)
    for case, scores in scored:
        by_seed[case.method, case.seed, setting_name(case.swept)].append(scores)
    for key, folds in by_seed.items():
        if len(folds) == len(study.folds):
            yield from (
                (*key, name, value) for name, value in study.across_folds(pd.DataFrame(folds)).items()
            )
