"""Works out the shapes of runs, and their layout on the devices, before anything is compiled."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from sweep_jax import devices, memory
from sweep_jax.blocks import fingerprint
from sweep_jax.buckets import bucket
from sweep_jax.devices import Layout, Shard
from sweep_jax.hosts import Hosts
from sweep_jax.precision import Precision
from sweep_jax.rows import RunRows
from sweep_jax.runs import Clock, Drawn, Method, Run, Tree
from sweep_jax.step import Progress, Sizes, Trainer

CURE = "Use a smaller model or batch, or fewer runs."


class Traced(NamedTuple):
    """The result of tracing one run: the shapes of its state, and bounds on the memory of a step."""

    trainer: Trainer
    state: Progress
    least_bytes: int
    most_bytes: int


def abstract(tree: Tree, leading: Sequence[int] = (), skip: int = 0, sharding: Any = None) -> Tree:
    """Returns the arrays' shapes and types, with `leading` axes in place of the first `skip`."""

    def shaped(x: Any) -> jax.ShapeDtypeStruct:
        dtype, weak = jax.dtypes.canonicalize_dtype(x.dtype), getattr(x, "weak_type", False)
        return jax.ShapeDtypeStruct((*leading, *x.shape[skip:]), dtype, sharding=sharding, weak_type=weak)

    return jax.tree.map(shaped, tree)


@dataclass(frozen=True)
class _Arguments:
    """The shapes of a step's arguments. They follow from the trainer, so the cache does not compare them."""

    inputs: Tree = field(compare=False)
    batch: Tree = field(compare=False)
    steps: int = field(compare=False)
    validates: bool


def _needs_integer_steps(trainer: Trainer, state: Progress, inputs: Tree) -> bool:
    """Returns whether the optimiser uses `Clock.steps` as a shape or in a branch. Nothing else is traced."""

    def update(now: Progress, inputs: Tree, clock: Clock) -> Tree:
        return trainer.update(now, inputs, now.model[0].tree(), now.model[0].tree(), clock)

    try:
        jax.eval_shape(update, state, inputs, Clock(state.epochs_done, state.epochs_done, np.float32(0)))  # type: ignore[arg-type]
    except TypeError:
        return True
    return False


@functools.lru_cache(16)
def _traced(trainer: Trainer, arguments: _Arguments) -> Traced:
    one_row = abstract(arguments.batch[0], (1,))
    state, count = jax.eval_shape(lambda *a: trainer.start(*a), arguments.inputs, one_row), np.int32(1)
    if _needs_integer_steps(trainer, state, arguments.inputs):
        trainer = replace(trainer, fixed_steps=arguments.steps)
    step = state, arguments.inputs, abstract(*arguments.batch), Sizes._make([count] * 4), count
    return Traced(
        trainer, state, *memory.traced_bytes(jax.make_jaxpr(lambda *a: trainer.step(*a))(*step).jaxpr)
    )


@dataclass(frozen=True)
class Planner:
    """Holds a sweep's arguments, which `Sweep` describes."""

    build: Callable[..., Method]
    data: Tree
    epochs: int
    patience: int | None
    precision: Precision
    devices: tuple[Any, ...]
    shard: Shard
    runs_at_once: int | None
    fingerprint: str | None

    def __post_init__(self) -> None:
        paths = jax.tree.leaves_with_path(self.data)
        lengths = {jax.tree_util.keystr(path): len(leaf) for path, leaf in paths}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"The data's arrays must have one length, but have {lengths}.")

    def rows(self, runs: Sequence[Run], streams: bool = False) -> RunRows:
        return RunRows(runs, len(jax.tree.leaves(self.data)[0]), streams)

    def sizes(self, rows: RunRows) -> Sizes:
        valid = 0 if rows.valid is None else rows.valid.shape[1]
        return Sizes._make(np.array([rows.steps, valid, self.epochs, self.patience or self.epochs], np.int32))

    def by_shape(self, runs: Sequence[Run]) -> list[list[Run]]:
        """Splits the runs into sets whose inputs have one shape. Only such runs can share a group."""
        sets = defaultdict(list)
        for run in runs:
            sets[self.rows([run]).shape].append(run)
        return list(sets.values())

    def traced(self, run: Run) -> Traced:
        rows = self.rows([run])
        inputs, row = abstract(rows.inputs({}, rows.valid), skip=1), abstract(self.data, skip=1)
        shapes = str([row, rows.batch, inputs.settings, jax.config.values["jax_enable_x64"]])
        lengths = bucket(self.epochs, 128), rows.most_steps
        trainer = Trainer(self.build, self.precision, shapes, *lengths, rows.draw)
        found = _traced(trainer, _Arguments(inputs, (row, rows.batch), rows.steps, rows.valid is not None))
        return found._replace(trainer=replace(trainer, fixed_steps=found.trainer.fixed_steps and rows.steps))

    def fingerprints(self, runs: Sequence[Run]) -> list[str]:
        """Returns what identifies each run's data: the arrays, and the rows that it reads of them."""

        def of(run: Run) -> str:
            train = run.batches.tables if isinstance(run.batches, Drawn) else np.unique(run.batches(0))
            valid = () if run.valid_rows is None else np.unique(run.valid_rows)
            parts = (np.ravel(x).astype(float) for x in (valid, *jax.tree.leaves(train)))
            return f"{self._data_fingerprint}/{fingerprint(*parts)}"

        return [self.fingerprint or of(run) for run in runs]

    @functools.cached_property
    def _data_fingerprint(self) -> str:
        return fingerprint(*jax.tree.leaves(self.data))

    def layout(self, runs: Sequence[Run]) -> Layout:
        """Lays out runs of one shape. Raises `MemoryError` if a lower bound on their memory is too large.

        On an accelerator this is the most that might fit. The compiled program tells how much does.
        """
        _, state, least, most = self.traced(runs[0])
        held, limit = 2 * memory.tree_bytes(state), devices.device_bytes()
        layout = Layout.of(self.devices, self.shard, len(runs), held + least if limit else most)
        if self.runs_at_once and self.shard == "runs":
            layout = Layout.evenly(self.devices, len(runs), self.runs_at_once)
        each = held + (least // len(layout.devices) if self.shard == "batch" else least)
        if limit:
            memory.require(each, f"On each device, the sweep of run {runs[0].name}", CURE, limit)
        results = len(runs) * memory.tree_bytes(state.model)
        training = 0 if limit else each * layout.runs_per_device * len(layout.mesh.local_devices)
        memory.require(results + training, f"The sweep of run {runs[0].name}", CURE)
        return layout

    @functools.cached_property
    def hosts(self) -> Hosts:
        return Hosts.of(self.devices)
