"""The one training loop: groups of runs, chunks of steps, checkpoints between them."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from tqdm.auto import tqdm

from sweep_jax.checkpoints import Checkpoint, CheckpointError, latest_checkpoints, new_group
from sweep_jax.config import check_value
from sweep_jax.devices import Shard
from sweep_jax.hosts import Hosts
from sweep_jax.planner import Planner
from sweep_jax.programs import Programs
from sweep_jax.results import Log, history, log_epoch, results_of
from sweep_jax.runs import Method, Precision, Result, Run, Tree
from sweep_jax.signals import HeldSignals
from sweep_jax.step import Progress, Trainer

_CHEAP_SAVE_SECONDS = 2.0
_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"


class Sweep:
    """Trains runs of one method side by side. Each ends as it would have alone, to float tolerance.

    Args:
        build: Makes the `Method` from a run's settings, given as keywords. They arrive as traced
            scalars, so they may enter arithmetic but cannot decide a shape or a Python branch.
        data: A tree of arrays with one row per sample. If it is too large for the devices, it stays where it
            is, in memory or in memory maps, and the rows that are due are fetched ahead of their steps.
        epochs: The most that a run trains.
        patience: A run with validation rows stops this many epochs after its best.
        precision: With `bfloat16`, matrix products and convolutions round their operands to that, unless
            they name a precision of their own. Weights, sums and losses stay float32.
        shard: `runs` gives each device a share of the runs. `batch` trains one run at a time, and gives each
            device a share of its batch; the loss still sees the whole batch.
        devices: By default this process's. With `jax.devices()` in a `jax.distributed` job, every process
            makes the same calls with the same data, and only the first touches the checkpoints.
        checkpoint_seconds: The time between checkpoints; longer where saving takes seconds.
    """

    def __init__(
        self,
        build: Callable[..., Method],
        data: Tree,
        *,
        epochs: int,
        patience: int | None = None,
        precision: Precision = "float32",
        shard: Shard = "runs",
        devices: Sequence[Any] | None = None,
        checkpoint_seconds: float = 25.0,
    ) -> None:
        if epochs < 1:
            raise ValueError(f"epochs must be at least 1, not {epochs}.")
        check_value("precision", precision, Precision)
        check_value("shard", shard, Shard)
        self._trainer = Trainer(build, epochs, patience, precision)
        used = tuple(devices or jax.local_devices())
        self._plan, self._hosts = Planner(self._trainer, data, used, shard), Hosts.of(used)
        self._data, self._checkpoint_seconds = data, checkpoint_seconds

    def train(
        self,
        runs: Sequence[Run],
        directory: str | Path | None = None,
        *,
        progress: str | None = None,
        log: Log | None = None,
    ) -> list[Result]:
        """Trains the runs and returns their results in order. A diverged run does not stop the others.

        With a `directory`, runs that are saved there go on from their last checkpoint, finished ones are only
        loaded, and Ctrl-C and SIGTERM save before they take effect. `progress` is the label of a progress
        bar; without it there is none. After each epoch of each run, `log` gets the run's name, the epoch and
        that epoch's entries of its history.
        """
        root = None if directory is None else Path(directory)
        results: dict[str, Result] = {}
        unfinished = {}
        for checkpoint, members, state in self._saved(runs, root):
            if not state.active.any():
                results |= results_of(checkpoint.runs, state)
            elif len(members) < len(checkpoint.runs):
                raise CheckpointError(f"Runs {checkpoint.runs} began together; ask for all of them to go on.")
            else:
                unfinished[members[0].name] = checkpoint, members, state
        due = [alike for alike in self._plan.alike(runs) if any(run.name not in results for run in alike)]
        # A layout is chosen for finished runs too, so that a resumed sweep rounds as an unbroken one does.
        layouts = [self._plan.layout(alike) for alike in due]
        with tqdm(
            total=sum(run.name not in results for run in runs),
            desc=progress,
            bar_format=_BAR,
            smoothing=0.05,
            mininterval=0.5 if sys.stderr.isatty() else 15,
            disable=progress is None or not due or not self._hosts.first,
        ) as bar:
            for alike, layout in zip(due, layouts, strict=True):
                for saved, members, state in filter(None, (unfinished.get(run.name) for run in alike)):
                    programs = Programs(self._trainer, self._data, self._plan.widened(layout, len(members)))
                    results |= self._finish(programs, members, bar, log, saved.directory, state, saved.step)
                waiting = [run for run in alike if run.name not in results]
                for first in range(0, len(waiting), layout.size):
                    programs = programs if first else Programs(self._trainer, self._data, layout)
                    folder = new_group(root) if root and self._hosts.first else root
                    results |= self._finish(programs, waiting[first : first + layout.size], bar, log, folder)
        return [results[run.name] for run in runs]

    def restore(self, runs: Sequence[Run], directory: str | Path) -> list[Result]:
        """Loads finished runs without training or writing anything."""
        results: dict[str, Result] = {}
        for checkpoint, _, state in self._saved(runs, Path(directory)):
            if not state.active.any():
                results |= results_of(checkpoint.runs, state)
        if missing := [run.name for run in runs if run.name not in results]:
            raise CheckpointError(f"{directory} has no finished run {missing[0]}. Finish the training first.")
        return [results[run.name] for run in runs]

    def check(self, runs: Sequence[Run]) -> None:
        """Raises `MemoryError`, as `train` would, if the runs cannot fit. It allocates nothing."""
        for alike in self._plan.alike(runs):
            self._plan.layout(alike)

    def _finish(
        self,
        programs: Programs,
        runs: Sequence[Run],
        bar: tqdm,
        log: Log | None,
        folder: Path | None,
        saved: Progress | None = None,
        step: int = 0,
    ) -> dict[str, Result]:
        """Trains one group until none of its runs is active."""
        names, steps, bar_start = [run.name for run in runs], len(runs[0].batches(0)), bar.n
        epochs = (self._plan.inputs(runs, epoch) for epoch in itertools.count(step // steps))
        fetch, due_at = programs.layout.fetch, time.monotonic() + self._checkpoint_seconds
        with HeldSignals(hold=folder is not None) as signals:
            for reached, state in programs.chunks(epochs, saved, step):
                if log and reached % steps == 0:
                    terms, epochs_done = fetch((history(state), state.epochs_done))
                    log_epoch(log, names, terms, epochs_done, reached // steps - 1)
                done = not fetch(state.active).any()
                share = 1 if done else reached / steps / self._trainer.epochs
                bar.update(bar_start + len(runs) * share - bar.n)
                late, stop = self._hosts.largest(bool(folder) and time.monotonic() >= due_at, signals.pending)
                if done or late or stop:
                    began, host = time.monotonic(), jax.tree.map(lambda leaf: leaf[: len(runs)], fetch(state))
                    if folder and self._hosts.first:
                        Checkpoint(folder, reached, names).write(host)
                    # A large model is saved less often, so that saving takes a small share of the time.
                    cost = max(1, (time.monotonic() - began) / _CHEAP_SAVE_SECONDS)
                    due_at = time.monotonic() + self._checkpoint_seconds * cost
                if stop:
                    self._hosts.largest(0)  # No process may end before the first has saved.
                    signals.deliver(stop)
                if done:
                    break
        return results_of(names, host)

    def _saved(
        self, runs: Sequence[Run], directory: Path | None
    ) -> Iterator[tuple[Checkpoint, list[Run], Progress]]:
        """Each saved group that holds one of `runs`, with those runs and its state."""
        by_name, hosts = {run.name: run for run in runs}, self._hosts
        if len(by_name) < len(runs):
            raise ValueError("Each run needs a name of its own.")
        found = latest_checkpoints(directory) if directory and hosts.first else []
        for folder, step, names in hosts.value_of_first([(str(c.directory), c.step, c.runs) for c in found]):
            if members := [by_name[name] for name in names if name in by_name]:
                saved, empty = Checkpoint(Path(folder), step, names), self._plan.empty(members[0], len(names))
                yield saved, members, hosts.arrays_of_first(saved.read(empty) if hosts.first else empty)
