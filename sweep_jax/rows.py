"""Checks the rows that a group's runs read, and pads them into the `Inputs` of its programs."""

import itertools
import math
from collections.abc import Sequence

import jax
import numpy as np

from sweep_jax.buckets import bucket
from sweep_jax.runs import Drawn, Run, Tree
from sweep_jax.step import Inputs

_LISTED_ROWS = 2**17  # of one run, that go to the device at once
_MAX_SLOTS = 64
_VALIDATION_BATCHES = 4  # scored at once


def steps_of(run: Run) -> int:
    """Returns the number of steps in one of the run's epochs."""
    return run.batches.steps if isinstance(run.batches, Drawn) else len(run.batches(0))


def _stacked(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


class RunRows:
    """The row numbers that runs of one shape read from data of `count` rows. Axis 0 counts the runs.

    If the data `streams`, the host must know which rows to fetch. It then lists even the rows that a device
    could draw for itself.
    """

    def __init__(self, runs: Sequence[Run], count: int, streams: bool) -> None:
        self.runs, self._count, self._streams = runs, count, streams
        self._listed: dict[int, np.ndarray] = {}
        self.draw, self.tables, self.valid = None, None, None
        drawn = [run.batches for run in runs if isinstance(run.batches, Drawn)]
        if drawn and not streams:
            for run, batches in zip(runs, drawn, strict=True):
                self._checked(run, batches.extremes)
            self.draw, self.tables = drawn[0].draw, _stacked([batches.tables for batches in drawn])
            self.steps, self.batch = drawn[0].steps, drawn[0].batch
        else:
            self.steps, self.batch = self.of_epoch(0).shape[1], self.of_epoch(0).shape[2:]
        self.most_steps = bucket(self.steps, 64)
        slots = _LISTED_ROWS // (self.most_steps * math.prod(self.batch))
        self.slots = 1 if streams else int(np.clip(slots, 1, _MAX_SLOTS))
        if runs[0].valid_rows is not None:
            self.valid = np.stack([self._checked(run, run.valid_rows) for run in runs])
        settings = [{name: np.float32(value) for name, value in run.settings.items()} for run in runs]
        self._own = _stacked([np.uint32(run.seed) for run in runs]), _stacked(settings)

    @property
    def shape(self) -> tuple[Tree, ...]:
        """The shapes of the runs' inputs. Runs can share a group only if these are equal."""
        shapes = jax.tree.map(np.shape, (self._own, self.tables, self.valid))
        return self.draw, self.steps, self.batch, str(shapes)

    def of_epoch(self, epoch: int) -> np.ndarray:
        """Returns an epoch's rows, as runs × steps × …. They are cached until `forget_before`."""
        if epoch not in self._listed:
            self._listed[epoch] = np.stack([self._checked(run, run.batches(epoch)) for run in self.runs])
        return self._listed[epoch]

    def listed(self, first: int, last: int) -> dict[int, np.ndarray]:
        """Returns the rows of the epochs from `first` to before `last` that fit in the inputs at once."""
        self.forget_before(first)
        shape, epochs = self.of_epoch(first).shape, range(first, min(last, first + self.slots))
        same_shape = itertools.takewhile(lambda epoch: self.of_epoch(epoch).shape == shape, epochs)
        return {epoch: self.of_epoch(epoch) for epoch in same_shape}

    def forget_before(self, epoch: int) -> None:
        self._listed = {kept: rows for kept, rows in self._listed.items() if kept >= epoch}

    def inputs(self, listed: dict[int, np.ndarray], valid: np.ndarray | None) -> Inputs:
        """Returns the inputs for the `listed` rows of some epochs, or for the tables to draw them from."""
        rows = self.tables
        if self.draw is None:
            batch = next((each.shape[2:] for each in listed.values()), self.batch)
            rows = np.zeros((len(self.runs), self.slots, self.most_steps, *batch), np.int32)
            for epoch, each in listed.items():
                rows[:, epoch % self.slots, : self.steps] = each
        return Inputs(*self._own, rows, None if valid is None else self._in_blocks(valid))

    def _in_blocks(self, valid: np.ndarray) -> Tree:
        count = valid.shape[1]
        size = min(_VALIDATION_BATCHES * self.batch[-1], bucket(count, 1 if self._streams else 32))
        places = np.arange(bucket(-(-count // size), 32) * size).reshape(-1, size)
        return valid[:, places % count]

    def _checked(self, run: Run, rows: Tree) -> np.ndarray:
        rows = np.asarray(rows)
        if rows.dtype.kind not in "iu" or not rows.size or rows.min() < 0 or rows.max() >= self._count:
            raise ValueError(f"The rows of run {run.name} must be integers from 0 to {self._count - 1}.")
        return rows.astype(np.int32)
