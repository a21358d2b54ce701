"""The one pass that both binaries make: flags → checked arrays → runs → tidy results → report."""

import contextlib
import importlib.util
import io
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from experiments.harness import flags, machine
from experiments.harness.errors import UserError
from experiments.harness.settings import Binary
from sweep_jax import CheckpointError

_DIVERGED, _MISTAKE, _INTERRUPTED = 1, 2, 130


def main(binary: Binary) -> int:
    """A console script."""
    machine.use_every_core()
    machine.keep_compiled_programs()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Tables hold ± and −, which not every console can show.
    return run(binary, sys.argv[1:])


def run(binary: Binary, arguments: Sequence[str]) -> int:
    """Carries out a command line, and returns its exit status."""

    def say(message: object, *_: object) -> None:
        print(f"{binary.name}: {message}", file=sys.stderr)

    try:
        command = flags.parse(binary, arguments)
        if command.help:
            print(flags.help_text(binary))
            return 0
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            failures = _carry_out(binary, command)
    except (UserError, CheckpointError, OSError) as error:
        say(error)
        return _MISTAKE
    except KeyboardInterrupt:
        say("interrupted. The same command goes on from the last checkpoint.")
        return _INTERRUPTED
    for failure in failures:
        say(failure)
    return _DIVERGED if failures else 0


def _carry_out(binary: Binary, command: flags.Command) -> list[str]:
    """Returns a message for each run that diverged."""
    # These bring pandas, scikit-learn and Matplotlib, which --help should not wait for.
    from experiments.harness.folder import RunFolder
    from experiments.harness.metrics_log import MetricsLog
    from experiments.harness.outcome import train_and_evaluate
    from experiments.harness.predict import predict
    from experiments.harness.report import write_report
    from experiments.harness.selection import best_runs

    if command.tensorboard and not importlib.util.find_spec("tensorboardX"):
        raise UserError(
            "--tensorboard needs the `tensorboard` extra: run `pip install '.[tensorboard]'` in a clone."
        )
    if command.output and command.mode != "predict":
        raise UserError("--output is for --mode=predict. A run's results go to --workdir.")
    if command.mode == "train":
        asked = flags.resolve(binary, command.given)
        folder = RunFolder(command.workdir or Path("runs", asked.experiment))
        settings = folder.settings_to_train(asked)
    elif command.workdir is None:
        raise UserError(f"--mode={command.mode} needs the --workdir of a trained run.")
    elif command.mode == "predict":
        print(predict(binary, command, RunFolder(command.workdir)))
        return []
    else:
        folder = RunFolder(command.workdir)
        settings = folder.settings_to_evaluate(binary, dict(command.given), "eval")
    experiment = binary.experiments[settings.experiment]
    with warnings.catch_warnings(record=True) as dirt:
        study = pkgutil.resolve_name(experiment.study)(settings)
    for warning in dirt:
        warnings.warn(warning.message, stacklevel=1)
        study.notes.append(f"In the data: {warning.message}")
    with folder.opened(study), contextlib.closing(MetricsLog(folder, command.tensorboard)) as log:
        outcome = train_and_evaluate(study, folder, command.mode == "train", log)
        if experiment.predictor:
            folder.export(study, best_runs(study, outcome.results, outcome.sound))
        print(write_report(study, outcome, folder))
    print(f"Report: {folder.path / 'report.html'}")
    for message in study.warnings(outcome.results):
        warnings.warn(message, stacklevel=1)
    return outcome.failures
