"""Compiles a trainer for one layout. Later sweeps of the same shapes find the programs in a cache."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from sweep_jax.compiler import Effort
from sweep_jax.devices import Function, Layout
from sweep_jax.runs import Tree
from sweep_jax.step import Inputs, Progress, Sizes, Trainer


def _train(
    advance: Function, state: Progress, inputs: Inputs, data: Tree, sizes: Sizes, first: Array, last: Array
) -> tuple[Progress, Array]:
    """Trains a device's runs from step `first` to step `last`, through any number of epochs.

    It ends early if all of the runs have stopped, so it also returns the step that it reached.
    """

    def unfinished(now: tuple[Progress, Array]) -> Array:
        return now[0].active.any() & (now[1] < last)

    def within_epoch(now: tuple[Progress, Array]) -> tuple[Progress, Array]:
        state, step = now
        end = jnp.minimum(last, (step // sizes.steps + 1) * sizes.steps)
        return advance(state, inputs, data, sizes, step, end), end

    state, reached = jax.lax.while_loop(unfinished, within_epoch, (state, first))
    return state, jnp.full(state.active.shape, reached)


class Programs:
    """The compiled functions that start and train a group of runs.

    If the data `streams`, `train` does not validate at the end of an epoch. The caller then finishes the
    epoch with `summed_errors` and `close_epoch`.
    """

    def __init__(self, trainer: Trainer, layout: Layout, streams: bool, effort: Effort) -> None:
        spread = replace(trainer, batch_mesh=layout.mesh) if layout.shard == "batch" else trainer
        advance = layout.each(spread.advance if streams else spread.advance_and_close, 2)
        self.start = layout.compile(layout.each(trainer.start, 1), 1, shared=1, effort="none")
        self.train = layout.compile(
            functools.partial(_train, advance), 2, shared=4, effort=effort, donates=True
        )
        self.summed_errors = layout.compile(layout.each(spread.summed_errors, 2), 2, shared=2, effort=effort)
        self.close_epoch = layout.compile(
            layout.each(trainer.close_epoch, 2), 2, shared=2, effort="none", donates=True
        )
        self.bytes: int | None = None  # that `train` needs on each device, once it is compiled

    def compile(self, start: tuple[Tree, ...] | None, train: tuple[Tree, ...]) -> None:
        """Compiles `start` and `train` side by side, for arguments of those shapes."""
        with ThreadPoolExecutor(1) as pool:
            started = start and pool.submit(self.start.lower(*start).compile)
            needs = self.train.lower(*train).compile().memory_analysis()
        if started:
            started.result()
        self.bytes = 0  # A backend may give no analysis. Its compiler has accepted the program, though.
        if needs is not None:
            held = needs.argument_size_in_bytes + needs.output_size_in_bytes - needs.alias_size_in_bytes
            self.bytes = held + needs.temp_size_in_bytes


@functools.lru_cache(8)
def programs_for(trainer: Trainer, layout: Layout, streams: bool, effort: Effort, shapes: str) -> Programs:
    """Returns cached `Programs`.

    `shapes` is only a part of the cache's key. A jitted function keeps a program for every shape that it
    sees, so one function for all shapes would grow without bound.
    """
    return Programs(trainer, layout, streams, effort)
