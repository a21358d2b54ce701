"""Scores every run of a study."""

import functools
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from experiments.harness.folder import COLUMNS, RunFolder
from experiments.harness.study import Case, Study, Trained, setting_name
from fit_jax.fitted import Fitted
from sweep_jax.devices import device_bytes
from sweep_jax.inference import side_by_side
from sweep_jax.memory import tree_bytes

_MAX_RUNS = 64
_BLOCK_BYTES = 2**30  # set aside for the working memory of one block
_Row = tuple[Any, ...]  # of results.csv


@dataclass(frozen=True)
class Outcome:
    """`finished` holds each method's runs that did not diverge, and `results` their figures."""

    results: pd.DataFrame
    finished: dict[str, list[Trained]]
    failures: list[str]


def evaluate(
    study: Study, folder: RunFolder, trained: Iterable[tuple[str, list[Trained]]], reuse: bool
) -> Outcome:
    """With `reuse`, runs that the folder has scores for are not scored again."""
    earlier = folder.read_results()
    known: dict[tuple[str, int, str], dict[str, float]] = defaultdict(dict)
    for method, seed, setting, metric, value in earlier.itertuples(index=False) if reuse else ():
        known[method, seed, setting][metric] = value
    rows: list[_Row] = []
    finished, failures = {}, []
    for done, (method, runs) in enumerate(trained, start=1):
        failures += [
            f"{fitted.failure}. It is left out of the tables, and its last finite weights are kept. "
            "Try a lower --learning_rate in a new --workdir."
            for _, fitted in runs
            if fitted.failure
        ]
        finished[method] = [(case, fitted) for case, fitted in runs if not fitted.failure]
        scored = list(_scored(study, method, finished[method], known))
        rows += [
            (method, c.seed, c.setting, name, float(v)) for c, scores in scored for name, v in scores.items()
        ]
        rows += _spanning_rows(study, scored)
        waiting = earlier[earlier.method.isin(study.methods[done:])]
        folder.write_results(pd.DataFrame([*rows, *waiting.itertuples(index=False)], columns=COLUMNS))
    return Outcome(pd.DataFrame(rows, columns=COLUMNS).astype({"value": float}), finished, failures)


def _scored(
    study: Study, method: str, runs: Sequence[Trained], known: Mapping[Any, dict[str, float]]
) -> Iterator[tuple[Case, dict[str, float]]]:
    """Yields each run's scores. An accelerator computes the outputs of many runs at once."""

    def scores(case: Case, fitted: Fitted) -> tuple[Case, dict[str, float]]:
        return case, known.get((method, case.seed, case.setting)) or study.evaluate(case, fitted)

    size = _runs_at_once(runs)
    for first in tqdm(
        range(0, len(runs), size), f"scoring {method}", leave=False, disable=not sys.stderr.isatty()
    ):
        yield from side_by_side([functools.partial(scores, *run) for run in runs[first : first + size]])


def _runs_at_once(runs: Sequence[Trained]) -> int:
    """A CPU gains nothing by it. Elsewhere, weights and blocks of rows may take a share of the memory."""
    if not (runs and (limit := device_bytes())):
        return 1
    weights = sum(tree_bytes(result.params) for result in runs[0][1].results)
    return max(1, min(len(runs), _MAX_RUNS, limit // (_BLOCK_BYTES + 8 * weights)))


def _spanning_rows(study: Study, scored: Sequence[tuple[Case, dict[str, float]]]) -> Iterator[_Row]:
    """Yields the figures that span the folds, for each seed and swept setting whose runs all finished."""
    by_seed = defaultdict(list)
    for case, scores in scored:
        by_seed[case.method, case.seed, setting_name(case.swept)].append(scores)
    for key, folds in by_seed.items():
        if len(folds) == len(study.folds):
            yield from (
                (*key, name, value) for name, value in study.across_folds(pd.DataFrame(folds)).items()
            )
