"""Calls compiled functions outside of training, for one model or for several side by side."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from sweep_jax.precision import Precision, computed_in

Tree = Any

_thread = threading.local()


@dataclass(frozen=True)
class Compiled:
    """A function of arrays that is compiled on its first call. Equal keys share their programs.

    All programs are kept in one bounded cache, whereas `jax.jit` would keep one for every shape it has seen.
    """

    key: Hashable
    function: Callable[..., Tree] = field(compare=False)
    precision: Precision = "float32"

    def __call__(self, *arguments: Tree) -> Tree:
        leaves, structure = jax.tree.flatten(arguments)
        shapes = structure, *map(jnp.shape, leaves)
        if batch := getattr(_thread, "batch", None):
            return batch.call(self, shapes, arguments)
        return _program(self, shapes, 1)(arguments)[0]


def compiled(function: Callable[..., Tree]) -> Compiled:
    """Turns a module-level function into a `Compiled` one, with the function itself as the key."""
    return Compiled(function, function)


@functools.lru_cache(32)
def _program(of: Compiled, shapes: Hashable, count: int) -> Callable[..., list[Tree]]:
    """Returns a function from `count` tuples of arguments to as many results."""
    precision: Precision = "float32" if of.precision == "bfloat16" else of.precision

    def each(*calls: Tree) -> list[Tree]:
        if count == 1:
            return [computed_in(precision, of.function, *calls[0])]
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *calls)
        results = computed_in(precision, jax.vmap(of.function), *stacked)
        return [jax.tree.map(lambda leaf, index=index: leaf[index], results) for index in range(count)]

    return jax.jit(each)


class _Batch:
    """Batches the compiled calls of several tasks.

    The tasks take turns. Each runs until its next compiled call, and those calls are then made together.
    """

    def __init__(self, size: int) -> None:
        self._turn, self._size, self._running = threading.Condition(), size, size
        self._calls: dict[int, tuple[Hashable, Tree, Future[Tree]]] = {}
        self.abandoned = False

    def run(self, place: int, task: Callable[[], Any]) -> Any:
        _thread.batch, _thread.place = self, place
        with self._turn:
            try:
                return task()
            finally:
                self._running -= 1
                self._call_if_all_wait()

    def call(self, function: Compiled, shapes: Hashable, arguments: Tree) -> Tree:
        if self.abandoned:
            raise InterruptedError
        self._calls[_thread.place] = (function, shapes), arguments, (result := Future[Tree]())
        self._call_if_all_wait()
        self._turn.wait_for(result.done)
        return result.result()

    def _call_if_all_wait(self) -> None:
        if len(self._calls) < self._running:
            return
        by_program: dict[Any, list[Any]] = defaultdict(list)
        for place in sorted(self._calls):
            key, *call = self._calls.pop(place)
            by_program[key].append(call)
        for key, calls in by_program.items():
            count = self._size if len(calls) > 1 else 1  # Copies fill the empty places, to share a program.
            arguments = [calls[min(place, len(calls) - 1)][0] for place in range(count)]
            try:
                for (_, result), value in zip(calls, _program(*key, count)(*arguments), strict=False):
                    result.set_result(value)
            except Exception as error:  # Each task raises it from its own call.
                for _, result in calls:
                    result.set_exception(error)
        self._turn.notify_all()


def side_by_side(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Returns the tasks' results. Their calls of one `Compiled` function go to the device together.

    Each task is plain code for one model. It has a thread, but only one thread runs at a time.
    """
    if len(tasks) == 1:
        return [tasks[0]()]
    batch = _Batch(len(tasks))
    with ThreadPoolExecutor(len(tasks)) as pool:
        results = [pool.submit(batch.run, place, task) for place, task in enumerate(tasks)]
        try:
            return [result.result() for result in results]
        finally:
            batch.abandoned = True
