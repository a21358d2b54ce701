"""Turns a study into a plan of runs for each method, and trains or loads them."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from experiments.harness.errors import as_user_error
from experiments.harness.metrics_log import MetricsLog
from experiments.harness.study import Study, Trained
from fit_jax.plan import Plan


class Training:
    """`placement` holds the arguments that place a `Sweep`. Methods are in the order asked for."""

    def __init__(self, study: Study, checkpoints: Path, placement: Mapping[str, Any]) -> None:
        self._study, self._checkpoints = study, checkpoints
        with as_user_error():
            self._trials = {m: [study.trial(case) for case in study.cases(m)] for m in study.methods}
            self._plans = {method: Plan(trials, **placement) for method, trials in self._trials.items()}

    def check_memory(self) -> None:
        """Refuses what cannot fit in memory, before any method trains."""
        for method, plan in self._plans.items():
            if not (self._checkpoints / method).exists():
                plan.check_memory()

    def warn_of_idle_settings(self, changed: list[str]) -> None:
        trials = [trial for each in self._trials.values() for trial in each]
        trials = [trial for trial in trials if trial.model.name in self._study.options.methods]
        used = {name for name in changed if any(trial.applies(name) for trial in trials)}
        if idle := [f"--{name}" for name in changed if name not in (*used, *self._study.own_settings)]:
            methods = ", ".join(self._study.options.methods)
            warnings.warn(f"These have no effect on {methods} here: {', '.join(idle)}.", stacklevel=1)

    def runs(self, train: bool, log: MetricsLog | None) -> Iterator[tuple[str, list[Trained]]]:
        """Yields each method with its runs. Without `train`, they must be finished.

        Only the first of several hosts has a `log`, and only that one completes the models.
        """
        for method, plan in self._plans.items():
            directory = self._checkpoints / method
            if train:
                results = plan.train(directory, progress=method, log=log or (lambda *_: None))
            else:
                results = plan.restore(directory)
            if log:
                log.settle(method, results)
                yield method, list(zip(self._study.cases(method), plan.fitted(results), strict=True))
