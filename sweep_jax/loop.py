"""The one training loop: groups of runs, chunks of steps, checkpoints between them."""

import itertools
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from tqdm.auto import tqdm

from sweep_jax.checkpoints import Checkpoint, CheckpointError, latest_checkpoints, new_group
from sweep_jax.devices import group_size, traced_bytes
from sweep_jax.programs import Programs
from sweep_jax.runs import Failure, Method, Result, Run, Tree
from sweep_jax.step import Inputs, Progress, Trainer

Log = Callable[[str, int, dict[str, float]], None]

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
        checkpoint_seconds: The time between checkpoints; longer where saving takes seconds.
    """

    def __init__(
        self,
        build: Callable[..., Method],
        data: Tree,
        *,
        epochs: int,
        patience: int | None = None,
        checkpoint_seconds: float = 25.0,
    ) -> None:
        lengths = {jax.tree_util.keystr(path): len(leaf) for path, leaf in jax.tree.leaves_with_path(data)}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"The data's arrays must have one length, but have {lengths}.")
        if epochs < 1:
            raise ValueError(f"epochs must be at least 1, not {epochs}.")
        self._trainer = Trainer(build, epochs, patience)
        self._data = data
        self._rows = next(iter(lengths.values()))
        self._checkpoint_seconds = checkpoint_seconds
        self._templates: dict[str, Progress] = {}

    def train(
        self,
        runs: Sequence[Run],
        directory: str | Path | None = None,
        *,
        progress: str | None = None,
        log: Log | None = None,
    ) -> list[Result]:
        """Trains the runs and returns their results in order. A diverged run does not stop the others.

        With a `directory`, runs that are saved there go on from their last checkpoint, and finished ones
        are only loaded. `progress` is the label of a progress bar; without it there is none. After each
        epoch of each run, `log` gets the run's name, the epoch and that epoch's entries of its history.
        """
        root = None if directory is None else Path(directory)
        results: dict[str, Result] = {}
        unfinished = []
        for checkpoint, members, state in self._saved(runs, root):
            if not state.active.any():
                results |= _results(checkpoint.runs, state)
            elif len(members) < len(checkpoint.runs):
                raise CheckpointError(f"Runs {checkpoint.runs} began together; ask for all of them to go on.")
            else:
                unfinished.append((checkpoint, members, state))
        begun = set(results).union(*(checkpoint.runs for checkpoint, _, _ in unfinished))
        alike = defaultdict(list)
        for run in runs:
            if run.name not in begun:
                alike[self._shapes(run)].append(run)

        with tqdm(
            total=sum(run.name not in results for run in runs),
            desc=progress,
            bar_format=_BAR,
            smoothing=0.05,
            mininterval=0.5 if sys.stderr.isatty() else 15,
            disable=progress is None or not (alike or unfinished),
        ) as bar:
            for checkpoint, members, state in unfinished:
                programs = Programs(self._trainer, self._data, len(members))
                results |= self._finish(
                    programs, members, bar, log, checkpoint.directory, state, checkpoint.step
                )
            for waiting in alike.values():
                size = group_size(len(waiting), self._bytes_per_run(waiting[0]))
                programs = Programs(self._trainer, self._data, size)
                for first in range(0, len(waiting), size):
                    folder = None if root is None else new_group(root)
                    results |= self._finish(programs, waiting[first : first + size], bar, log, folder)
        return [results[run.name] for run in runs]

    def restore(self, runs: Sequence[Run], directory: str | Path) -> list[Result]:
        """Loads finished runs without training or writing anything."""
        results: dict[str, Result] = {}
        for checkpoint, _, state in self._saved(runs, Path(directory)):
            if not state.active.any():
                results |= _results(checkpoint.runs, state)
        if missing := [run.name for run in runs if run.name not in results]:
            raise CheckpointError(f"{directory} has no finished run {missing[0]}. Finish the training first.")
        return [results[run.name] for run in runs]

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
        epochs = (self._inputs(runs, epoch) for epoch in itertools.count(step // steps))
        saved_at, interval = time.monotonic(), self._checkpoint_seconds
        for reached, state in programs.chunks(epochs, saved, step):
            if log and reached % steps == 0:
                _log_epoch(log, names, state, reached // steps - 1)
            done = not np.asarray(state.active).any()
            bar.update(
                bar_start + len(runs) * (1 if done else reached / steps / self._trainer.epochs) - bar.n
            )
            if done or (folder is not None and time.monotonic() - saved_at >= interval):
                began = time.monotonic()
                host = jax.tree.map(lambda leaf: np.asarray(leaf)[: len(runs)], state)
                if folder is not None:
                    Checkpoint(folder, reached, names).write(host)
                if done:
                    break
                saved_at = time.monotonic()
                # A large model is saved less often, so that saving takes a small share of the time.
                interval = self._checkpoint_seconds * max(1, (saved_at - began) / _CHEAP_SAVE_SECONDS)
        return _results(names, host)

    def _saved(
        self, runs: Sequence[Run], directory: Path | None
    ) -> Iterator[tuple[Checkpoint, list[Run], Progress]]:
        """Each saved group that holds one of `runs`, with those runs and its state."""
        by_name = {run.name: run for run in runs}
        if len(by_name) < len(runs):
            raise ValueError("Each run needs a name of its own.")
        for checkpoint in [] if directory is None else latest_checkpoints(directory):
            if members := [by_name[name] for name in checkpoint.runs if name in by_name]:
                template = _stacked(self._template(members[0]), len(checkpoint.runs))
                yield checkpoint, members, checkpoint.read(template)

    def _inputs(self, runs: Sequence[Run], epoch: int) -> Inputs:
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
        """Equal for runs that can share a group."""
        return str(jax.tree.map(np.shape, self._input(run, 0)))

    def _template(self, run: Run) -> Progress:
        shapes = self._shapes(run)
        if shapes not in self._templates:
            self._templates[shapes] = jax.eval_shape(self._trainer.start, self._input(run, 0), self._data)
        return self._templates[shapes]

    def _bytes_per_run(self, run: Run) -> int:
        trace = jax.make_jaxpr(self._trainer.step)
        return traced_bytes(trace(self._template(run), self._input(run, 0), self._data, np.int32(0)).jaxpr)


def _stacked(template: Tree, count: int) -> Tree:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((count, *leaf.shape), leaf.dtype), template)


def _history(state: Progress) -> dict[str, Tree]:
    return state.history | ({} if state.best_model is None else {"validation": state.validation})


def _log_epoch(log: Log, names: Sequence[str], group: Progress, epoch: int) -> None:
    history, done = jax.device_get((_history(group), group.epochs_done))
    for index, name in enumerate(names):
        if done[index] > epoch:
            log(name, epoch, {term: float(values[index, epoch]) for term, values in history.items()})


def _results(names: Sequence[str], group: Progress) -> dict[str, Result]:
    def result(index: int, name: str) -> Result:
        run = jax.tree.map(lambda leaf: leaf[index].copy(), group)
        params, state = run.best_model or run.model
        failure = None if run.failed_step < 0 else Failure(name, int(run.failed_step), _failed_term(run))
        history = {term: values[: run.epochs_done] for term, values in _history(run).items()}
        return Result(params, state, history, int(run.best_epoch), failure)

    return {name: result(index, name) for index, name in enumerate(names)}


def _failed_term(run: Progress) -> str:
    terms = [name for name, value in run.failed_terms.items() if not np.isfinite(value)]
    if terms:
        return ", ".join(name for name in terms if name != "loss") or "loss"
    return "validation" if np.isnan(run.validation).any() else "update"
