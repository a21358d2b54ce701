"""A console script: sets up its process, carries out the command, and turns each ending into a status."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import jax
from absl import logging

from experiments.harness import flags, machine
from experiments.harness.errors import UserError, first_line
from experiments.harness.help import help_text
from experiments.harness.settings import Binary
from sweep_jax import CheckpointError

_DIVERGED, _MISTAKE, _SIGNALLED = 1, 2, 128


def _interrupt(number: int, _: object) -> None:
    raise KeyboardInterrupt(number)


def _unless_late_write(unraisable: Any) -> None:
    """Hides the errors of a failed save's remaining writes, which end with nobody waiting for them."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def main(binary: Binary) -> int:
    signal.signal(signal.SIGTERM, _interrupt)
    logging.set_verbosity(logging.FATAL)  # Orbax logs a traceback for each error that it also raises.
    sys.unraisablehook = _unless_late_write
    machine.use_every_core()
    machine.keep_compiled_programs()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Tables hold ± and −, which not every console can show.
    status = run(binary, sys.argv[1:])
    if jax.distributed.is_initialized():  # An ordinary exit would wait minutes for the other hosts.
        sys.stderr.flush()
        os._exit(status)
    return status


def run(binary: Binary, arguments: Sequence[str]) -> int:
    """Carries out a command line, and returns its exit status."""

    def say(message: object) -> None:
        print(f"{binary.name}: {message}", file=sys.stderr)

    try:
        command = flags.parse(binary, arguments)
        if command.help:
            print(help_text(binary, command.given.get("experiment")))
            return 0
        # This brings pandas, scikit-learn and Matplotlib, which --help should not wait for.
        from experiments.harness.modes import carry_out

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            failures = carry_out(binary, command)
    except KeyboardInterrupt as interrupt:
        say("interrupted. What was trained is saved, and the same command goes on from there.")
        return _SIGNALLED + next(iter(interrupt.args), signal.SIGINT)
    except Exception as error:
        if (message := _explanation(error)) is None:
            raise
        say(message)
        return _MISTAKE
    for failure in failures:
        say(failure)
    return _DIVERGED if failures else 0


def _explanation(error: Exception) -> str | None:
    """Returns the message for the user, or None for a bug, which keeps its traceback."""
    if isinstance(error, OSError) and error.filename:
        cure = "Nothing is lost: make room or allow access, and run the same command again."
        return f"{error.filename}: {error.strerror}. {cure}"
    if isinstance(error, UserError | CheckpointError | OSError):
        return " ".join(str(error).splitlines())
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return f"out of memory. {first_line(error) or 'Use less data, or a smaller model or batch'}."
    if jax.distributed.is_initialized() and "gloo" in str(error).casefold():
        return "another host has stopped; its output says why. The same command goes on from the checkpoint."
    return None
