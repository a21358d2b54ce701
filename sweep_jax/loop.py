"""The one training loop: groups of runs, chunks of steps, checkpoints between them."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sweep_jax.bar import Bar
from sweep_jax.checkpoints import Checkpoint, CheckpointError, Upgrade, new_group
from sweep_jax.chunks import Chunks
from sweep_jax.config import check_value
from sweep_jax.devices import Layout, Shard, device_bytes
from sweep_jax.groups import Group, saved_groups
from sweep_jax.planner import Planner
from sweep_jax.precision import Precision
from sweep_jax.results import Log, log_epoch
from sweep_jax.rows import steps_of
from sweep_jax.runs import Method, Result, Run, Tree
from sweep_jax.signals import HeldSignals

_CHEAP_SAVE_SECONDS = 2.0
_EPOCHS_SECONDS = 1.0  # Epochs that are quicker than this go to the devices several at a time.
_REVIEWS = 20  # How many times in its training a group may drop its stopped runs.
# What a CPU works through in the time of a few compilations. An accelerator does a hundred times as much.
_COMPILATION_BYTES = 1e11


class Sweep:
    """Trains many runs of one method side by side, such as several seeds, folds and learning rates.

    Each run gives the result that it would give alone, up to floating-point rounding.

    Args:
        build: A pure function that makes the `Method` from a run's settings, which it takes as keywords. They
            arrive as traced scalars, so they may enter arithmetic but cannot decide a shape or an `if`.
        data: A tree of arrays with one row for each sample. Data that is too large for the devices stays in
            memory or in its memory maps, and the rows of each step are fetched ahead of time.
        epochs: The largest number of epochs for a run.
        patience: A run with validation rows stops after this many epochs without a better validation error.
        precision: With `tensorfloat32` or `bfloat16`, matrix products and convolutions round their operands
            to that type, unless they name a precision of their own. Weights, sums and losses stay float32.
        shard: `runs` divides the runs between the devices. `batch` trains one run at a time and divides each
            batch between the devices; the loss still sees the whole batch.
        devices: The devices to use. The default is the local ones. In a `jax.distributed` job, give
            `jax.devices()`. Every process must then make the same calls with the same data, and only the
            first one reads and writes checkpoints.
        runs_at_once: The largest number of runs to train side by side. The default is as many as suit a CPU's
            caches, or as fit in an accelerator's memory.
        checkpoint_seconds: The time between checkpoints. It is lengthened if saving takes several seconds.
        upgrade: A function that converts the `{name: array}` of a format-1 checkpoint before the names are
            matched. A name is a path such as `model/0/Dense_0/kernel`, and axis 0 counts the runs.
        fingerprint: A name for the data and the runs' rows. A checkpoint that has another is refused. The
            default is a hash of them, which reads all of the data once if there is a checkpoint folder.

    Examples:
        >>> import jax.numpy as jnp
        >>> import numpy as np
        >>> import optax
        >>> from sweep_jax import Method, Run, Sweep, shuffled_batches
        >>> def loss(params, state, batch, key, step):
        ...     return jnp.mean((params - batch) ** 2), ({}, state)
        >>> def build(rate):
        ...     return Method(lambda key, batch: (jnp.zeros(()), {}), loss, optax.sgd(rate))
        >>> batches = shuffled_batches(np.arange(8), batch_size=8, seed=0)
        >>> runs = [Run(f"rate={rate}", 0, batches, {"rate": rate}) for rate in (0.25, 0.5)]
        >>> results = Sweep(build, np.full(8, 4.0, "float32"), epochs=2).train(runs)
        >>> [float(result.params) for result in results]
        [3.0, 4.0]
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
        runs_at_once: int | None = None,
        checkpoint_seconds: float = 25.0,
        upgrade: Upgrade | None = None,
        fingerprint: str | None = None,
    ) -> None:
        if epochs < 1:
            raise ValueError(f"epochs must be at least 1, not {epochs}.")
        check_value("precision", precision, Precision)
        check_value("shard", shard, Shard)
        check_value("runs_at_once", runs_at_once, int | None)
        used = tuple(devices or jax.local_devices())
        self._plan = Planner(build, data, epochs, patience, precision, used, shard, runs_at_once, fingerprint)
        self._hosts, self._checkpoint_seconds, self._upgrade = self._plan.hosts, checkpoint_seconds, upgrade

    def train(
        self,
        runs: Sequence[Run],
        directory: str | Path | None = None,
        *,
        progress: str | None = None,
        log: Log | None = None,
    ) -> list[Result]:
        """Trains the runs. A run that diverges does not stop the others.

        Args:
            runs: The runs to train.
            directory: A folder for checkpoints. Runs that are saved there continue from their last
                checkpoint up to `epochs`, which may have been raised since. Finished runs are only loaded.
                With a folder, Ctrl-C and SIGTERM save a checkpoint before they take effect.
            progress: The label of a progress bar. Without it, no bar is shown.
            log: A function that is called for each epoch of each run, with the run's name, the epoch and
                that epoch's entries of the history. If epochs are quick, the calls come in bursts.

        Returns:
            The result of each run, in the order of `runs`.
        """
        root = None if directory is None else Path(directory)
        saved = list(saved_groups(self._plan, runs, root, self._upgrade, resumes=True))
        results = {name: result for group in saved for name, result in group.results().items()}
        if len(results) < len(runs):
            label, early = progress if self._hosts.first else None, self._plan.patience is not None
            with contextlib.closing(Bar(label, len(runs) - len(results), early)) as bar:
                for same_shape in self._plan.by_shape(runs):
                    if any(run.name not in results for run in same_shape):
                        results |= self._train_same_shape(same_shape, saved, root, bar, log)
        return [results[run.name] for run in runs]

    def restore(self, runs: Sequence[Run], directory: str | Path) -> list[Result]:
        """Loads finished runs, without training or writing anything. The optimiser may have changed since.

        Args:
            runs: The runs to load, which are found by name.
            directory: The folder that `train` saved them in.

        Returns:
            The result of each run, in the order of `runs`.

        Raises:
            CheckpointError: If one of the runs is missing, has not finished, or was trained on other data.
        """
        saved = saved_groups(self._plan, runs, Path(directory), self._upgrade, resumes=False)
        results = {name: result for group in saved for name, result in group.results().items()}
        if missing := [run.name for run in runs if run.name not in results]:
            raise CheckpointError(f"{directory} has no finished run {missing[0]}. Finish the training first.")
        return [results[run.name] for run in runs]

    def check(self, runs: Sequence[Run]) -> None:
        """Checks that the runs can fit in memory, without allocating or compiling anything.

        Args:
            runs: The runs that you mean to train.

        Raises:
            MemoryError: If they clearly cannot fit.
        """
        for same_shape in self._plan.by_shape(runs):
            self._plan.layout(same_shape)

    def _train_same_shape(
        self, runs: Sequence[Run], saved: Sequence[Group], root: Path | None, bar: Bar, log: Log | None
    ) -> dict[str, Result]:
        """Trains the unfinished runs among `runs`, which all have the same shape."""
        plan, names, results = self._plan, {run.name for run in runs}, dict[str, Result]()
        begun = {run.name for group in saved for run in group.runs}
        queue = [group for group in saved if group.runs[0].name in names and group.state.active.any()]
        steps_done = sum(len(group.active()) * group.step for group in queue)
        bar.advance(steps_done / steps_of(runs[0]) / plan.epochs, trained=False)
        queue += [Group(new)] if (new := [run for run in runs if run.name not in begun]) else []
        # This layout counts finished runs too, so that a resumed sweep rounds as an unbroken one does.
        usual, chunks = plan.layout(runs), None
        room = plan.runs_at_once or math.inf
        while queue:
            group = queue.pop(0)
            if len(group.runs) > (most := int(min(room, usual.size if group.state is None else len(runs)))):
                places = group.active()
                queue[:0] = [group.part(part) for part in np.split(places, range(most, len(places), most))]
                continue
            own_layout = group.moved or len(group.runs) > usual.size
            layout = Layout.holding(plan.devices, len(group.runs)) if own_layout else usual
            layout = usual if usual.shard == "batch" and len(group.runs) == 1 else layout
            chunks = chunks if chunks and chunks.layout == layout else Chunks(plan, runs, layout)
            if (fitting := chunks.room(bar.compiling, starts=group.state is None)) < layout.size:
                room, usual = fitting, Layout.evenly(plan.devices, len(runs), min(fitting, usual.size))
                queue.insert(0, group)
                continue
            if root and not group.folder:
                group = group._replace(folder=new_group(root) if self._hosts.first else root)
            group = self._train_group(chunks, group, bar, log)
            results |= group.results()
            if group.state.active.any():
                queue.insert(0, group.part(group.active()))
        return results

    def _train_group(self, chunks: Chunks, group: Group, bar: Bar, log: Log | None) -> Group:
        """Trains until no run is active, or until so few are that they should go on in a smaller group."""
        (runs, saved, step, folder, _), plan, layout = group, self._plan, chunks.layout
        names, steps, traced = [run.name for run in runs], steps_of(runs[0]), plan.traced(runs[0])
        # The epochs of one run that must be saved for a smaller group to be worth its compilation.
        worthwhile = _COMPILATION_BYTES * (100 if device_bytes() else 1) / (traced.most_bytes * steps)
        may_shrink = (layout.runs_per_device - 1) * plan.epochs > worthwhile
        pause = math.ceil(plan.epochs / _REVIEWS) if may_shrink else plan.epochs

        def should_shrink(active: np.ndarray, step: int) -> bool:
            """Returns whether the active runs should move to a smaller group.

            It never reads the clock, so that a resumed sweep decides as an uninterrupted one does.
            """
            kept = math.ceil(active.sum() / len(layout.devices))
            freed = (layout.runs_per_device - kept) * (plan.epochs - step // steps)
            at_review = step % (pause * steps) == 0 and not active.all()
            return at_review and 2 * kept <= layout.runs_per_device and freed > worthwhile

        if saved is not None and should_shrink(saved.active, step):
            return group
        counted, fingerprints = len(group.active()), plan.fingerprints(runs) if folder else None
        seconds = min(_EPOCHS_SECONDS, self._checkpoint_seconds)
        save_at = time.monotonic() + self._checkpoint_seconds
        with HeldSignals(hold=folder is not None) as signals:
            for chunk in chunks.train(runs, saved, step, pause, seconds):
                for epoch in range(step // steps, chunk.step // steps):
                    if log:
                        log_epoch(log, names, chunk.history, chunk.epochs_done, epoch)
                bar.advance(counted * (chunk.step - step) / steps / plan.epochs)
                step, active = chunk.step, chunk.active[: len(runs)]
                done = not active.any() or should_shrink(active, step)
                is_time = bool(folder) and time.monotonic() >= save_at
                save, stop = self._hosts.largest(is_time, signals.pending)
                if done or save or stop:
                    began = time.monotonic()
                    state = chunks.on_host(chunk.state, len(runs))
                    if folder and self._hosts.first:
                        Checkpoint(folder, step, names, fingerprints).write(state)
                    # A large model is saved less often, so that saving takes a small share of the time.
                    cost = max(1, (time.monotonic() - began) / _CHEAP_SAVE_SECONDS)
                    save_at = time.monotonic() + self._checkpoint_seconds * cost
                if stop:
                    self._hosts.largest(0)  # No process may end before the first has saved.
                    signals.deliver(stop)
                if done:
                    break
        bar.advance((counted - active.sum()) * (1 - step / steps / plan.epochs), trained=False)
        return group._replace(state=state, step=step)
