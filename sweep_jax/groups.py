"""Groups of runs that train together, and how they are read back from their checkpoints."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from sweep_jax.blocks import take
from sweep_jax.checkpoints import Checkpoint, CheckpointError, Upgrade, latest_checkpoints
from sweep_jax.packing import Packed
from sweep_jax.planner import Planner
from sweep_jax.results import results_of, saved_state
from sweep_jax.rows import steps_of
from sweep_jax.runs import Result, Run, Tree
from sweep_jax.step import Progress


class Group(NamedTuple):
    """Runs that train together, and are all at the same `step`.

    A new group has no `state`, and one that has not been saved has no `folder`. Runs can move to a new,
    smaller group, in which case a run's latest folder is the one that counts.
    """

    runs: Sequence[Run]
    state: Tree = None
    step: int = 0
    folder: Path | None = None
    moved: bool = False

    def active(self) -> np.ndarray:
        """Returns the indices of the runs that have not finished."""
        return np.arange(len(self.runs)) if self.state is None else np.flatnonzero(self.state.active)

    def part(self, places: np.ndarray) -> "Group":
        """Returns a new group of some of the runs."""
        runs = [self.runs[place] for place in places]
        return Group(runs, take(self.state, places), self.step, moved=self.state is not None)

    def results(self) -> dict[str, Result]:
        """Returns the results of the runs that have finished."""
        return results_of([run.name for run in self.runs], self.state)


def with_epochs(state: Progress, epochs: int) -> Progress:
    """Cuts or pads a group's history to that many epochs."""

    def fit(values: Tree, fill: float = 0) -> Tree:
        return np.pad(values, ((0, 0), (0, epochs)), constant_values=fill)[:, :epochs]

    return state._replace(history=jax.tree.map(fit, state.history), validation=fit(state.validation, np.inf))


def saved_groups(
    plan: Planner, runs: Sequence[Run], directory: Path | None, upgrade: Upgrade | None, resumes: bool
) -> Iterator[Group]:
    """Yields each saved group that holds some of `runs`, without any other runs that it holds."""
    by_name, hosts = {run.name: run for run in runs}, plan.hosts
    if len(by_name) < len(runs):
        raise ValueError("Each run needs a name of its own.")
    found = latest_checkpoints(directory) if directory and hosts.first else []
    found = hosts.value_of_first([(str(each.directory), each.step, each.runs, each.data) for each in found])
    checkpoints = [Checkpoint(Path(folder), *rest) for folder, *rest in found]
    latest = {name: each for each in checkpoints for name in each.runs}
    earliest = {name: each for each in reversed(checkpoints) for name in each.runs}
    for checkpoint in checkpoints:
        names = checkpoint.runs
        if places := [p for p, name in enumerate(names) if name in by_name and latest[name] is checkpoint]:
            members = [by_name[names[place]] for place in places]
            other = (data := checkpoint.data) and [data[p] for p in places] != plan.fingerprints(members)
            if hosts.largest(bool(other))[0]:  # Every process must stop, even if only one has other data.
                raise CheckpointError(
                    f"{checkpoint.directory} was trained on other data or rows. Train in a new folder, or "
                    "read these runs with `load_results`."
                )
            saved = saved_state(hosts.leaves_of_first(checkpoint.read(upgrade) if hosts.first else {}))
            state = _matched(plan, checkpoint, take(saved, np.array(places)), members[0], resumes)
            whole = len(members) == len(names)
            moved = not whole or earliest[names[0]] is not checkpoint
            yield Group(members, state, checkpoint.step, checkpoint.directory if whole else None, moved)


def _matched(plan: Planner, checkpoint: Checkpoint, saved: Progress, run: Run, resumes: bool) -> Progress:
    """Adapts a saved state to this sweep's number of epochs, and checks it against the method.

    The weights must always match. The optimiser's state must match only if a run will continue training.
    """
    epochs, folder = plan.epochs, checkpoint.directory
    whole_epochs, extra_steps = divmod(checkpoint.step, steps_of(run))
    within_epoch = (saved.failed_step >= 0) | (saved.active & (extra_steps > 0))
    if (begun := max(saved.epochs_done + within_epoch)) > epochs:
        raise CheckpointError(f"{folder} has trained {begun} epochs. Ask for that or more, not {epochs}.")
    # Runs that only an earlier limit on the epochs had stopped are active again.
    patient = saved.epochs_done - 1 - saved.best_epoch < (plan.patience or epochs)
    at_limit = saved.epochs_done == saved.validation.shape[1]
    active = (saved.active | (at_limit & patient)) & (saved.epochs_done < epochs)
    state = with_epochs(saved._replace(active=active), epochs)
    zeros = jax.tree.map(lambda x: np.zeros((len(active), *x.shape), x.dtype), plan.traced(run).state)
    template = with_epochs(zeros, epochs).with_params(Packed.tree)
    if not (resumes and active.any()):
        state = state._replace(optimizer=None)
        template = state._replace(model=template.model, best_model=template.best_model)
    elif whole_epochs != max(state.epochs_done):
        raise CheckpointError(f"{folder} was trained with another number of batches in an epoch.")
    return checkpoint.matched(state, template)
