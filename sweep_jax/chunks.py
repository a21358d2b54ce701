"""Runs a group's programs in chunks of steps. A chunk is one call from the host to the devices."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from sweep_jax import devices, memory
from sweep_jax.blocks import take
from sweep_jax.buckets import padded
from sweep_jax.compiler import Effort
from sweep_jax.devices import Layout
from sweep_jax.feed import Feed
from sweep_jax.groups import with_epochs
from sweep_jax.packing import Packed
from sweep_jax.planner import CURE, Planner, abstract
from sweep_jax.programs import programs_for
from sweep_jax.results import history
from sweep_jax.rows import RunRows
from sweep_jax.runs import Run, Tree
from sweep_jax.step import Inputs, Progress

# Each call has its working memory mapped anew, which for a large model on a CPU takes half a second.
_CHUNK_SECONDS = 5.0
_USABLE_MEMORY = 0.8
_SMALL_STEP_BYTES = 2**24
_LONG_STEPS = 20_000  # over all runs. From here on, faster small steps repay a slower compilation.


class Chunk(NamedTuple):
    """The outcome of one chunk.

    `state` is on the devices, where the next chunk overwrites it. The other fields are on the host.
    """

    step: int
    state: Progress
    active: np.ndarray
    epochs_done: np.ndarray
    history: dict[str, np.ndarray]


class Chunks:
    """Trains groups of runs that have the shape of `runs`, in one layout."""

    def __init__(self, plan: Planner, runs: Sequence[Run], layout: Layout) -> None:
        run = runs[0]
        self.layout, self._plan, self._name, self._feed = layout, plan, run.name, Feed(plan.data, layout)
        streams, traced = self._feed.streams, plan.traced(run)
        rows = plan.rows([run], streams)
        self._sizes, self._steps, self._pace = plan.sizes(rows), rows.steps, 0.0
        inputs = rows.inputs({}, None if streams else rows.valid)
        self._inputs = abstract(inputs, (layout.size,), 1, layout.by_run)
        self._data = abstract(plan.data, (self._feed.length(rows.steps, *rows.batch),), 1, layout.everywhere)
        self._state = abstract(traced.state, (layout.size,), 0, layout.by_run)
        shapes = str(jax.tree.map(np.shape, (self._inputs, self._data, self._state.best_model is None)))
        is_long = plan.patience is None and len(runs) * plan.epochs * rows.steps >= _LONG_STEPS
        effort: Effort = "full" if is_long or traced.most_bytes > _SMALL_STEP_BYTES else "some"
        self._programs = programs_for(
            replace(traced.trainer, draw=rows.draw), layout, streams, effort, shapes
        )

    def room(self, compiling: Callable[[], None], starts: bool) -> int:
        """Compiles the programs, and returns how many runs fit in memory at once: the layout's, or fewer."""
        layout, programs = self.layout, self._programs
        if programs.bytes is None:
            compiling()
            train = self._state, self._inputs, self._data, self._sizes, np.int32(0), np.int32(0)
            try:
                programs.compile((self._inputs, self._data) if starts else None, train)
            except jax.errors.JaxRuntimeError as error:  # A TPU's compiler refuses what cannot fit.
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                if layout.runs_per_device == 1:
                    raise MemoryError(f"Run {self._name} does not fit on a device. {CURE}") from error
                return -(-layout.runs_per_device // 2) * len(layout.devices)
        own = devices.device_bytes() or memory.host_bytes() // len(layout.mesh.local_devices)
        needed, limit = programs.bytes or 0, layout.hosts.least_bytes(own)
        data = memory.tree_bytes(self._data)
        if layout.runs_per_device == 1:
            memory.require(needed, f"On each device, the sweep of run {self._name}", CURE, limit)
        share = (_USABLE_MEMORY * limit - data) / max(needed - data, 1)
        return min(layout.size, max(1, int(share * layout.runs_per_device)) * len(layout.devices))

    def train(
        self, runs: Sequence[Run], saved: Tree, step: int, pause: int, seconds: float
    ) -> Iterator[Chunk]:
        """Trains on from `step`, for as long as the caller asks for chunks.

        A chunk ends at every multiple of `pause` epochs. It spans several only if those take under `seconds`.
        """
        rows, state = self._plan.rows(runs, self._feed.streams), None
        if saved is not None:
            lengthened = with_epochs(saved, self._state.validation.shape[1])
            state = self.layout.split(lengthened.with_params(self._state.model[0].holding))
            state = self._with_active(state, saved.active)
        if self._feed.streams:
            return self._streamed(rows, state, step)
        return self._resident(rows, state, step, pause, seconds)

    def on_host(self, state: Progress, runs: int) -> Progress:
        """Returns a copy of the state of the first `runs`, as a checkpoint holds it."""
        copied = take(self.layout.fetch(state), np.arange(runs))
        return with_epochs(copied, self._plan.epochs).with_params(Packed.tree)

    def _resident(self, rows: RunRows, state: Tree, step: int, pause: int, seconds: float) -> Iterator[Chunk]:
        steps, first, data = self._steps, step // self._steps, self._feed.whole
        drawn: Tree = rows.draw and self.layout.split(rows.inputs({}, rows.valid))
        while True:
            epoch, (affordable, brief) = step // steps, self._affordable(_CHUNK_SECONDS, seconds)
            # Chunks double at most, so that the log and the progress bar start early.
            count = max(1, min(epoch - first, min(affordable, brief) // steps, pause - epoch % pause))
            last = min(epoch + count, self._plan.epochs)
            inputs = drawn
            if not drawn:
                listed = rows.listed(epoch, last)
                inputs, last = self.layout.split(rows.inputs(listed, rows.valid)), epoch + len(listed)
            state = state or self._started(rows, inputs, data)
            end = min(step + affordable, last * steps)
            began, (state, reached) = self._advance(state, inputs, data, step, end)
            for later in () if drawn else range(last, min(last + rows.slots, self._plan.epochs)):
                if reached.is_ready():  # Until then, the host has time to list the coming rows.
                    break
                rows.of_epoch(later)
            yield (chunk := self._fetched(state, reached, step, began))
            step = chunk.step

    def _streamed(self, rows: RunRows, state: Tree, step: int) -> Iterator[Chunk]:
        steps = self._steps
        for epoch in itertools.count(step // steps):
            rows.forget_before(epoch)
            for first, last, window_rows, data in self._feed.windows(rows.of_epoch(epoch), step % steps):
                listed = np.zeros_like(rows.of_epoch(epoch))
                listed[:, first:last] = window_rows[:, : last - first]
                inputs = self.layout.split(rows.inputs({epoch: listed}, None))
                if state is None:  # With validation rows, the state has room for the best weights.
                    state = self._started(rows, self.layout.split(rows.inputs({0: listed}, rows.valid)), data)
                while step < (limit := epoch * steps + last):
                    end = min(step + self._affordable(_CHUNK_SECONDS)[0], limit)
                    began, (state, reached) = self._advance(state, inputs, data, step, end)
                    if end % steps == 0:
                        error = self._streamed_error(rows, state)
                        state = self._programs.close_epoch(state, error, self._sizes, np.True_)
                    yield self._fetched(state, reached, step, began)
                    step = end

    def _streamed_error(self, rows: RunRows, state: Progress) -> Tree:
        if rows.valid is None:
            return None
        total = np.zeros(self.layout.size)
        for first, last, valid, data in self._feed.windows(rows.valid):
            inputs, count = self.layout.split(rows.inputs({}, valid)), np.int32(last - first)
            total += self.layout.fetch(self._programs.summed_errors(state.model, inputs, data, count))
        return self.layout.split(np.float32(total / rows.valid.shape[1]))

    def _affordable(self, *seconds: float) -> list[int]:
        """Returns how many steps fit in each duration, and at least one. All processes agree on them."""
        return self.layout.hosts.largest(*(int(np.clip(each * self._pace, 1, 2**30)) for each in seconds))

    def _started(self, rows: RunRows, inputs: Inputs, data: Tree) -> Progress:
        state = jax.block_until_ready(self._programs.start(inputs, data))
        return self._with_active(state, np.ones(len(rows.runs), bool))

    def _with_active(self, state: Progress, active: np.ndarray) -> Progress:
        """Marks the active runs. Padding is inactive, so a device with only padding does no work."""
        return state._replace(active=self.layout.split(padded(active, self.layout.size)))

    def _advance(self, state: Tree, inputs: Inputs, data: Tree, first: int, last: int) -> tuple[float, Tree]:
        """Returns the time at which training began, and its results, which may not be ready yet."""
        bounds = np.int32(first), np.int32(last)
        return time.monotonic(), self._programs.train(state, inputs, data, self._sizes, *bounds)

    def _fetched(self, state: Progress, reached: Tree, first: int, began: float) -> Chunk:
        reached, *rest = self.layout.fetch((reached, state.active, state.epochs_done, history(state)))
        self._pace = (reached.max() - first) / max(time.monotonic() - began, 1e-6)
        return Chunk(int(reached.max()), state, *rest)
