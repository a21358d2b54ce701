"""Scores every run of a study."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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


def evaluate(
    study: Study,
    folder: RunFolder,
    trained: Iterable[tuple[str, list[Trained]]],
    log: MetricsLog,
    reuse: bool,
) -> Outcome:
    """With `reuse`, runs that the folder has scores for are not scored again."""
    earlier = folder.read_results()
    known: dict[tuple[str, int, str], dict[str, float]] = defaultdict(dict)
    for method, seed, setting, metric, value in earlier.itertuples(index=False) if reuse else ():
        known[method, seed, setting][metric] = value
    rows: list[_Row] = []
    sound, failures = {}, []
    for done, (method, runs) in enumerate(trained, start=1):
        log.settle(method, {case.name: result for case, result in runs if result})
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
