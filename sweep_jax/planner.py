"""What is known of runs before they train: their checked inputs, their shapes, and where they fit."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from sweep_jax import memory
from sweep_jax.devices import Layout, Shard, device_bytes
from sweep_jax.runs import Run, Tree
from sweep_jax.step import Inputs, Progress, Trainer

_CURE = "Use a smaller model or batch, or fewer runs."


class Planner:
    def __init__(self, trainer: Trainer, data: Tree, devices: tuple[Any, ...], shard: Shard) -> None:
        lengths = {jax.tree_util.keystr(path): len(leaf) for path, leaf in jax.tree.leaves_with_path(data)}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"The data's arrays must have one length, but have {lengths}.")
        self._trainer, self._data, self._rows = trainer, data, next(iter(lengths.values()))
        self._devices, self._shard = devices, shard
        self._templates: dict[str, Progress] = {}
        self._working_bytes: dict[str, tuple[int, int]] = {}

    def inputs(self, runs: Sequence[Run], epoch: int) -> Inputs:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *(self._input(run, epoch) for run in runs))

    def _input(self, run: Run, epoch: int) -> Tree:
        def checked(rows: Tree) -> Tree:
            rows = np.asarray(rows)
            if rows.dtype.kind not in "iu" or not rows.size or rows.min() < 0 or rows.max() >= self._rows:
                raise ValueError(f"The rows of run {run.name} must be integers from 0 to {self._rows - 1}.")
            return rows.astype(np.int32)

        seed: Tree = np.uint32(run.seed)
        settings: Tree = {name: np.float32(value) for name, value in run.settings.items()}
        valid_rows = None if run.valid_rows is None else checked(run.valid_rows)
        return Inputs(seed, settings, checked(run.batches(epoch)), valid_rows)

    def _shapes(self, run: Run) -> str:
        return str(jax.tree.map(np.shape, self._input(run, 0)))

    def alike(self, runs: Sequence[Run]) -> list[list[Run]]:
        """The sets of runs that can share a group."""
        sets = defaultdict(list)
        for run in runs:
            sets[self._shapes(run)].append(run)
        return list(sets.values())

    def _arguments(self, run: Run) -> tuple[Inputs, Tree]:
        return self._input(run, 0), jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self._data)

    def _template(self, run: Run) -> Progress:
        if (shapes := self._shapes(run)) not in self._templates:
            self._templates[shapes] = jax.eval_shape(self._trainer.start, *self._arguments(run))
        return self._templates[shapes]

    def empty(self, run: Run, count: int) -> Progress:
        """Zeros in the form of a group of `count` such runs."""
        return jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), self._template(run))

    def layout(self, alike: Sequence[Run]) -> Layout:
        """Raises `MemoryError` if a lower bound on what the runs need is beyond the machine."""
        template, shapes = self._template(alike[0]), self._shapes(alike[0])
        if shapes not in self._working_bytes:
            traced = jax.make_jaxpr(self._trainer.step)(template, *self._arguments(alike[0]), np.int32(0))
            self._working_bytes[shapes] = memory.traced_bytes(traced.jaxpr)
        least, most = self._working_bytes[shapes]
        layout = Layout.of(self._devices, self._shard, len(alike), most)
        working = least // len(layout.devices) if self._shard == "batch" else least
        each = layout.runs_per_device * (2 * memory.tree_bytes(template) + working)
        if limit := device_bytes():
            memory.require(each, f"On each device, the sweep of run {alike[0].name}", _CURE, limit)
        results = len(alike) * memory.tree_bytes(template.model)
        training = 0 if limit else each * len(layout.mesh.local_devices)
        memory.require(results + training, f"The sweep of run {alike[0].name}", _CURE)
        return layout

    def widened(self, layout: Layout, runs: int) -> Layout:
        """A group that began on more devices goes on whole."""
        return layout if runs <= layout.size else Layout.holding(self._devices, runs)
