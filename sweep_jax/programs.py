"""A trainer compiled for one layout, and the chunks of steps that it takes."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from sweep_jax.devices import Layout
from sweep_jax.feed import Feed
from sweep_jax.runs import Tree
from sweep_jax.step import Inputs, Progress, Trainer

# Each call has its working memory mapped anew, which for a large model on a CPU takes half a second.
_CHUNK_SECONDS = 5.0


@functools.lru_cache(4)
def _compiled(trainer: Trainer, layout: Layout) -> tuple[Callable[..., Tree], ...]:
    """Kept for the next sweep with the same `build` function, as `jax.jit` would."""
    spread = replace(trainer, batch_mesh=layout.mesh) if layout.shard == "batch" else trainer
    return (
        layout.compile(trainer.start, per_run=1, shared=1, once=True),
        layout.compile(spread.advance, per_run=2, shared=3),
        layout.compile(spread.validation_errors, per_run=2, shared=1),
        layout.compile(trainer.close_epoch, per_run=3, shared=0, once=True),
    )


class Programs:
    def __init__(self, trainer: Trainer, data: Tree, layout: Layout) -> None:
        self.layout, self._feed = layout, Feed(data, layout)
        self._start, self._advance, self._errors, self._close_epoch = _compiled(trainer, layout)

    def chunks(
        self, epochs: Iterable[Tree], saved: Progress | None, step: int
    ) -> Iterator[tuple[int, Progress]]:
        """Trains on from `step` through each epoch's `Inputs`, and yields each chunk's step and state."""
        state, chunk = None if saved is None else self.layout.split(saved), 1
        for epoch in epochs:
            steps = epoch.rows.shape[1]
            origin = step - step % steps
            for first, last, due, data in self._feed.windows(epoch.rows, step % steps):
                rows = np.zeros_like(epoch.rows)
                rows[:, first:last] = due[:, : last - first]
                inputs = self.layout.split(epoch._replace(rows=rows))
                state = self._start(inputs, data) if state is None else state
                while step < origin + last:
                    began, end = time.monotonic(), min(step + chunk, origin + last)
                    state = self._advance(state, inputs, data, np.int32(step), np.int32(end))
                    state.active.block_until_ready()
                    pace = (end - step) / max(time.monotonic() - began, 1e-6)
                    (chunk,) = self.layout.hosts.largest(min(steps, max(1, int(_CHUNK_SECONDS * pace))))
                    if end == origin + steps:
                        state = self._close_epoch(state, inputs, self._validation_error(state, epoch))
                    yield (step := end), state

    def _validation_error(self, state: Progress, epoch: Inputs) -> Tree:
        if epoch.valid_rows is None:
            return None
        errors = []
        for first, last, rows, data in self._feed.windows(np.asarray(epoch.valid_rows)):
            inputs = self.layout.split(epoch._replace(valid_rows=rows))  # type: ignore[arg-type]
            errors.append(self.layout.fetch(self._errors(state.model, inputs, data))[:, : last - first])
        return self.layout.split(np.hstack(errors).mean(axis=1))
