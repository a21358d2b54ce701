"""The processes in which PyTorch runs: one for each core."""

import contextlib
import multiprocessing
import pkgutil
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import joblib


def _call(function: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(f"experiments.benchmarks.peers:{function}")(*arguments)


class Workers:
    """Calls the functions of `peers.py` by name, so that this process never loads PyTorch."""

    def __init__(self, pools: list[ProcessPoolExecutor]) -> None:
        self._pools = pools

    def one(self, function: str, *arguments: Any) -> Any:
        return self._pools[0].submit(_call, function, *arguments).result()

    def each(self, function: str, *arguments: Any) -> list[Any]:
        calls = [pool.submit(_call, function, *arguments) for pool in self._pools]
        return [call.result() for call in calls]


@contextlib.contextmanager
def workers() -> Iterator[Workers]:
    """On an accelerator there is one."""
    count, context = (
        joblib.cpu_count() if jax.default_backend() == "cpu" else 1,
        multiprocessing.get_context("spawn"),
    )
    with contextlib.ExitStack() as stack:
        yield Workers([stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(count)])
