"""Runs a command in a process of its own, and measures it. It needs Linux."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # at the peak. That of the parent, when it started the process, is a floor.

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def binary(command: str) -> list[str]:
    """Python's arguments for a command line of `mrlns` or `nested-vae`."""
    name, *flags = command.split()
    return ["-m", f"experiments.{name.replace('-', '_')}.main", *flags]


def measured(
    arguments: list[str], cap: int | None = None, watch: Callable[[float], None] | None = None
) -> Cost:
    """Runs Python. It may allocate `cap` bytes at most. Meanwhile `watch` gets the seconds so far, often."""
    began = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=output)
        if cap:
            resource.prlimit(child.pid, resource.RLIMIT_DATA, (cap, cap))
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            time.sleep(0.02)
            if watch:
                watch(time.perf_counter() - began)
        child.returncode = os.waitstatus_to_exitcode(ended[1])
        if child.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{output.read().decode(errors='replace')}")
    return Cost(time.perf_counter() - began, ended[2].ru_maxrss * 1024 / 1e9)
