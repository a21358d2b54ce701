"""The processes in which PyTorch runs: one for each core, or a single one on an accelerator."""

import contextlib
import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import joblib


def _call(function: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(f"experiments.benchmarks.peers:{function}")(*arguments)


class Workers(contextlib.ExitStack):
    """Calls the functions of `peers.py` by name, so that this process never loads PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        count = joblib.cpu_count() if jax.default_backend() == "cpu" else 1
        context = multiprocessing.get_context("spawn")
        self._pools = [self.enter_context(ProcessPoolExecutor(1, context)) for _ in range(count)]

    def one(self, function: str, *arguments: Any) -> Any:
        return self._pools[0].submit(_call, function, *arguments).result()

    def each(self, function: str, *arguments: Any) -> list[Any]:
        calls = [pool.submit(_call, function, *arguments) for pool in self._pools]
        return [call.result() for call in calls]
