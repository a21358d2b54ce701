"""The one pass that both binaries make: flags → checked arrays → runs → tidy results → report."""

import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax
import joblib

from experiments.harness import flags
from experiments.harness.errors import UserError
from experiments.harness.settings import Binary
from sweep_jax import CheckpointError

_DIVERGED, _MISTAKE, _INTERRUPTED = 1, 2, 130


def main(binary: Binary) -> int:
    """A console script. Unless the user has chosen otherwise, each CPU core becomes a JAX device.

    Runs on a core each are faster than one run after another on all cores.
    """
    if jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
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
    from experiments.harness.outcome import train_and_evaluate
    from experiments.harness.report import write_report

    if command.mode == "train":
        asked = flags.resolve(binary, command.given)
        folder = RunFolder(command.workdir or Path("runs", asked.experiment))
        settings = folder.settings_to_train(asked)
    elif command.workdir is None:
        raise UserError("--mode=eval needs the --workdir of a trained run.")
    else:
        folder = RunFolder(command.workdir)
        settings = folder.settings_to_evaluate(binary, dict(command.given))
    study = pkgutil.resolve_name(binary.experiments[settings.experiment].study)(settings)
    with folder.opened(study):
        outcome = train_and_evaluate(study, folder, train=command.mode == "train")
        print(write_report(study, outcome, folder))
    print(f"Report: {folder.path / 'report.html'}")
    for message in study.warnings(outcome.results):
        warnings.warn(message, stacklevel=1)
    return outcome.failures
