"""The one path from a `Dataset` to `Fitted` models, for the estimators and the binaries."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fit_jax.fitted import Fitted
from fit_jax.model import Model, Trial, Weights
from sweep_jax import Method, Result, Sweep


@dataclass(frozen=True)
class _Build:
    """A sweep's `build` function. Those with equal keys are equal, so they share their compilation."""

    model: Model = field(compare=False)
    key: Hashable

    def __call__(self, **traced: Any) -> Method:
        return self.model.method(**traced)


class Plan:
    """Checks trials, and sorts their runs into sweeps. `placement` holds arguments for every `Sweep`."""

    def __init__(self, trials: Sequence[Trial], **placement: Any) -> None:
        self.trials = [trial._replace(prepared=trial.model.prepare(trial)) for trial in trials]
        self._runs, together = {}, defaultdict(list)
        for trial in self.trials:
            self._runs[trial.name] = trial.model.runs(trial)
            together[trial.model.key(trial.traced), id(trial.data.inputs)].append(trial)
        self._sweeps = []
        for members in together.values():
            _, _, model, data, traced, _ = members[0]
            model.check(data)
            if runs := [run for trial in members for run in self._runs[trial.name]]:
                build = _Build(model, model.program_key(traced))
                arguments: Any = {"build": build} | model.sweep_arguments(members[0]) | placement
                self._sweeps.append((Sweep(**arguments), runs))

    def check_memory(self) -> None:
        """Raises `MemoryError` if a sweep cannot fit."""
        for sweep, runs in self._sweeps:
            sweep.check(runs)

    def train(self, directory: Path | None = None, **options: Any) -> dict[str, Result]:
        """Trains the runs, or goes on from the checkpoints in `directory`. `options` go to `Sweep.train`."""
        done = (
            zip(runs, sweep.train(runs, directory, **options), strict=True) for sweep, runs in self._sweeps
        )
        return {run.name: result for pairs in done for run, result in pairs}

    def restore(self, directory: Path) -> dict[str, Result]:
        """Loads the runs, which must be finished."""
        done = (zip(runs, sweep.restore(runs, directory), strict=True) for sweep, runs in self._sweeps)
        return {run.name: result for pairs in done for run, result in pairs}

    def fitted(
        self, results: dict[str, Result], fit: Callable[[Trial, Sequence[Result]], Weights] | None = None
    ) -> list[Fitted]:
        """Completes each trial from the results of its runs. One that diverged gets no weights.

        `fit` stands in for each model's own, so that a caller can keep the weights.
        """
        found: dict[Hashable, Fitted] = {}
        # Closed-form trials that agree in all that matters are fitted once.
        keys = [
            t.name if self._runs[t.name] else (t.model, id(t.data), t.seed if t.model.seeded else None)
            for t in self.trials
        ]
        for key, trial in zip(keys, self.trials, strict=True):
            if key in found:
                continue
            own = [results[run.name] for run in self._runs[trial.name]]
            weights = (
                ({}, {}) if any(result.failure for result in own) else (fit or trial.model.fit)(trial, own)
            )
            found[key] = Fitted(trial.model, weights, trial.data.encodings, trial.data.layouts, own)
        return [found[key] for key in keys]
