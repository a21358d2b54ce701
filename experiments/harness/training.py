"""Turns a study into a plan of runs for each method, and trains or loads them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax

from experiments.harness.errors import UserError, as_user_error
from experiments.harness.folder import RunFolder
from experiments.harness.metrics_log import MetricsLog
from experiments.harness.study import Case, Study, Trained
from fit_jax.fitted import Fitted
from fit_jax.model import Trial, Weights
from fit_jax.plan import Plan
from fit_jax.saved import read_model, write_model
from sweep_jax import Result

_KIND = "a run folder"  # Such a file has the weights alone, so an estimator cannot load it.


class Training:
    """Methods are in the order asked for.

    Args:
        study: What to train.
        folder: Where the checkpoints and the finished models are kept.
        placement: The arguments that place a `Sweep`. With None nothing is fitted, and all must be finished.
    """

    def __init__(self, study: Study, folder: RunFolder, placement: Mapping[str, Any] | None) -> None:
        self._study, self._folder, self._fits = study, folder, placement is not None
        # The study's fingerprint is of the data as it was read, which no machine rounds in its own way.
        self._sweeps = {**(placement or {}), "fingerprint": study.fingerprint}
        with as_user_error():
            trials = {m: [study.trial(case) for case in study.cases(m)] for m in study.methods}
            self._plans = {method: Plan(own, **self._sweeps) for method, own in trials.items()}

    def trial(self, case: Case) -> Trial:
        """Returns a case's trial, as its model has prepared it."""
        return next(trial for trial in self._plans[case.method].trials if trial.name == case.name)

    def check_memory(self) -> None:
        """Refuses what cannot fit in memory, before any method trains."""
        for method, plan in self._plans.items():
            if not (self._folder.checkpoints / method).exists():
                plan.check_memory()

    def warn_of_unused_settings(self, changed: list[str]) -> None:
        trials = [trial for method in self._study.options.methods for trial in self._plans[method].trials]
        used = {name for name in changed if any(trial.applies(name) for trial in trials)}
        if unused := [f"--{name}" for name in changed if name not in (*used, *self._study.own_settings)]:
            methods = ", ".join(self._study.options.methods)
            warnings.warn(f"These have no effect on {methods} here: {', '.join(unused)}.", stacklevel=1)

    def runs(self, log: MetricsLog | None) -> Iterator[tuple[str, list[Trained]]]:
        """Yields each method with its runs.

        Only the first of several hosts has a `log`, and only that one completes the models.
        """
        for method, plan in self._plans.items():
            directory = self._folder.checkpoints / method
            if not self._fits:
                results = plan.restore(directory)
            else:
                results = plan.train(directory, progress=method, log=log or (lambda *_: None))
            if log:
                log.settle(method, results)
                fitted = plan.fitted(results, self._weights)
                yield method, list(zip(self._study.cases(method), fitted, strict=True))

    def refit(self, trial: Trial) -> tuple[Trial, Fitted]:
        """Fits one more trial, on this host alone.

        If there were other hosts, they have left. The trial then gets one device and no checkpoints, since
        devices exchange gradients through the hosts' closed connection, and Orbax would wait for them.
        """
        alone = self._sweeps.get("devices", jax.local_devices()) == jax.local_devices()
        plan = Plan([trial], **self._sweeps | ({} if alone else {"devices": jax.local_devices()[:1]}))
        (trial,), file = plan.trials, self._folder.finished(trial.name)
        if file.exists() or not self._fits:
            return trial, Fitted(
                trial.model, self._weights(trial, ()), trial.data.encodings, trial.data.layouts
            )
        directory = file.with_suffix("") if alone else None
        results = plan.train(directory, progress=f"{trial.model.name} on all rows")
        return trial, plan.fitted(results, self._weights)[0]

    def _weights(self, trial: Trial, results: Sequence[Result]) -> Weights:
        """Returns the weights that the folder has for a trial. Only training fits and stores new ones."""
        if (file := self._folder.finished(trial.name)).exists():
            return read_model(file, _KIND)[2]
        if not self._fits:
            raise UserError(
                f"{self._folder.path} has no finished model of {trial.name}. Finish the training."
            )
        weights = trial.model.fit(trial, results)
        write_model(file, _KIND, {"run": trial.name}, weights)
        return weights
