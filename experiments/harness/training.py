"""Turns a study into sweeps, and trains or loads them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from experiments.harness.study import Study, Trained
from sweep_jax import Result, Run, Sweep
from sweep_jax.results import Log


class Training:
    """`placement` holds the arguments that place a `Sweep`. Methods are in the order asked for."""

    def __init__(self, study: Study, checkpoints: Path, placement: Mapping[str, Any]) -> None:
        self._study, self._checkpoints = study, checkpoints
        self._sweeps: dict[str, list[tuple[Sweep, list[Run]]]] = {}
        for method in study.options.methods:
            programs = defaultdict(list)
            for case in study.cases(method):
                programs[tuple(item for item in case.swept.items() if item[0] not in case.traced)].append(
                    case
                )
            work = (study.sweep(method, alike, placement) for alike in programs.values())
            self._sweeps[method] = [each for each in work if each]

    def check(self) -> None:
        """Refuses what cannot fit in memory, before any method trains."""
        for method, sweeps in self._sweeps.items():
            for sweep, runs in () if (self._checkpoints / method).exists() else sweeps:
                sweep.check(runs)

    def runs(self, train: bool, log: Log) -> Iterator[tuple[str, list[Trained]]]:
        """Each method with its runs. Without `train`, they must be finished."""
        for method, sweeps in self._sweeps.items():
            directory, results = self._checkpoints / method, dict[str, Result]()
            for sweep, runs in sweeps:
                done = (
                    sweep.train(runs, directory, progress=method, log=log)
                    if train
                    else sweep.restore(runs, directory)
                )
                results |= {run.name: result for run, result in zip(runs, done, strict=True)}
            yield method, [(case, results.get(case.name)) for case in self._study.cases(method)]
