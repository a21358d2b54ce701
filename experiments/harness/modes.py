"""The one pass that both binaries make: settings → dataset → plan of runs → tidy results → report."""

import contextlib
import importlib.util
import pkgutil
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import jax

from experiments.harness import flags
from experiments.harness.errors import UserError
from experiments.harness.export import export
from experiments.harness.folder import RunFolder
from experiments.harness.metrics_log import MetricsLog
from experiments.harness.outcome import evaluate
from experiments.harness.predict import predict
from experiments.harness.record import Record
from experiments.harness.report import write_report
from experiments.harness.settings import Binary, Settings
from experiments.harness.study import Study, Trained
from experiments.harness.training import Training
from sweep_jax.hosts import Hosts


def carry_out(binary: Binary, command: flags.Command) -> list[str]:
    """Returns a message for each run that diverged."""
    if command.tensorboard and not importlib.util.find_spec("tensorboardX"):
        raise UserError(
            "--tensorboard needs the `tensorboard` extra: run `pip install '.[tensorboard]'` in a clone."
        )
    if command.output and command.mode != "predict":
        raise UserError("--output is for --mode=predict. A run's results go to --workdir.")
    if command.mode == "train":
        return _train(flags.resolve(binary, command.given), command)
    if command.workdir is None:
        raise UserError(f"--mode={command.mode} needs the --workdir of a trained run.")
    if command.placement.distributed:
        raise UserError(f"--mode={command.mode} runs on one host. Leave out --cluster and --coordinator.")
    folder = RunFolder(command.workdir)
    if command.mode == "predict":
        print(predict(binary, command, folder))
        return []
    settings = folder.settings_to_evaluate(binary, dict(command.given), "eval")
    if not folder.stores_current_models(binary):
        print(folder.stored_results(binary))
        return []
    study = _study(settings, folder.record())
    training = Training(study, folder, None)
    with folder.opened(study), contextlib.closing(MetricsLog(folder, tensorboard=False)) as log:
        return _report(study, folder, training, training.runs(log), reuse=False)


def _train(asked: Settings, command: flags.Command) -> list[str]:
    """Of several hosts, the first alone opens the folder, scores and reports."""
    placement, folder = command.placement.join(), RunFolder(command.workdir or Path("runs", asked.experiment))
    hosts = Hosts.of(placement["devices"])
    own = (folder.settings_to_train(asked) if hosts.first else asked).values
    mine = [own["methods"], own["seeds"], folder.record() if hosts.first else {}]
    methods, seeds, record = hosts.value_of_first(mine)
    study = _study(replace(asked, values={**own, "methods": tuple(methods), "seeds": seeds}), Record(record))
    shared = flags.as_flags(study.settings) | {"data": study.fingerprint, "shard": command.placement.shard}
    if odd := [name for name, value in hosts.value_of_first(shared).items() if shared.get(name) != value]:
        raise UserError(f"--{odd[0]} differs from the first host's. Give every host the same.")
    training = Training(study, folder, placement)
    training.check_memory()
    hosts.largest(0)  # The folder is made only once every host has passed these checks.
    if not hosts.first:
        list(training.runs(None))
        jax.distributed.shutdown()
        return []
    reuse = folder.stores_current_models(asked.binary)
    with folder.opened(study), contextlib.closing(MetricsLog(folder, command.tensorboard)) as log:
        training.warn_of_unused_settings(flags.changed_settings(asked, command.given.get("preset", "quick")))
        runs: Iterable[tuple[str, list[Trained]]] = training.runs(log)
        if command.placement.distributed:  # The others need not wait for the scoring.
            runs = list(runs)
            jax.distributed.shutdown()
        return _report(study, folder, training, runs, reuse)


def _study(settings: Settings, record: Record) -> Study:
    with warnings.catch_warnings(record=True) as caught:
        study = pkgutil.resolve_name(settings.binary.experiments[settings.experiment].study)(settings, record)
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
        study.notes.append(f"In the data: {warning.message}")
    return study


def _report(
    study: Study,
    folder: RunFolder,
    training: Training,
    runs: Iterable[tuple[str, list[Trained]]],
    reuse: bool,
) -> list[str]:
    outcome = evaluate(study, folder, runs, reuse)
    if study.settings.binary.experiments[study.settings.experiment].predictor:
        export(study, outcome, training, folder)
    print(write_report(study, outcome, folder))
    print(f"Report: {folder.path / 'report.html'}")
    for message in study.warnings(outcome.results):
        warnings.warn(message, stacklevel=1)
    return outcome.failures
