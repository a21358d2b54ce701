"""Reads each run's result, and each epoch's terms, from the state of its group."""

from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from sweep_jax.checkpoints import CheckpointError, Leaves, Upgrade, latest_checkpoints
from sweep_jax.runs import Failure, Result, Tree
from sweep_jax.step import Progress

Log = Callable[[str, int, dict[str, float]], None]


def load_results(directory: str | Path, *, upgrade: Upgrade | None = None) -> dict[str, Result]:
    """Loads the finished runs from a folder of checkpoints. It needs neither the method nor the data.

    Args:
        directory: A folder that `Sweep.train` wrote, such as `checkpoints/METHOD` in a run folder.
        upgrade: A function that converts the arrays of a format-1 checkpoint, as in `Sweep`.

    Returns:
        The result of each finished run, by its name. The weights are nested dictionaries, in which the
        entries of a tuple or list have the keys "0", "1" and so on.

    Raises:
        CheckpointError: If the folder has no finished run.
    """
    from flax.traverse_util import unflatten_dict

    results: dict[str, Result] = {}
    for checkpoint in latest_checkpoints(Path(directory)):
        state = saved_state(checkpoint.read(upgrade))
        weights = unflatten_dict(state.best_model or state.model, sep="/")
        state = state._replace(model=(weights.get("0", {}), weights.get("1", {})))
        results = {name: result for name, result in results.items() if name not in checkpoint.runs}
        results |= results_of(checkpoint.runs, state._replace(best_model=state.best_model and state.model))
    if not results:
        raise CheckpointError(f"{directory} has no finished run. Name a folder that a sweep has trained in.")
    return results


def saved_state(leaves: Leaves) -> Progress:
    """Sorts a checkpoint's leaves into their fields. A field that was a tree becomes a flat dictionary."""

    def field(name: str) -> Tree:
        below = {key.partition("/")[2]: leaf for key, leaf in leaves.items() if key.startswith(f"{name}/")}
        return leaves.get(name, below or None)

    return Progress(*map(field, Progress._fields))


def history(state: Progress) -> dict[str, Tree]:
    return state.history | ({} if state.best_model is None else {"validation": state.validation})


def log_epoch(log: Log, names: Sequence[str], terms: Tree, epochs_done: np.ndarray, epoch: int) -> None:
    """Logs `epoch` for each run that completed it. `terms` is the group's `history`."""
    for index, name in enumerate(names):
        if epochs_done[index] > epoch:
            log(name, epoch, {term: float(values[index, epoch]) for term, values in terms.items()})


def results_of(names: Sequence[str], group: Progress) -> dict[str, Result]:
    """Returns the results of the group's finished runs."""

    def result(index: int, name: str) -> Result:
        run = jax.tree.map(lambda leaf: leaf[index].copy(), group._replace(optimizer=None))
        params, state = run.best_model or run.model
        failure = None if run.failed_step < 0 else Failure(name, int(run.failed_step), _failed_term(run))
        terms = {term: values[: run.epochs_done] for term, values in history(run).items()}
        return Result(params, state, terms, int(run.best_epoch), failure)

    return {name: result(index, name) for index, name in enumerate(names) if not group.active[index]}


def _failed_term(run: Progress) -> str:
    terms = [name for name, value in run.failed_terms.items() if not np.isfinite(value)]
    if terms:
        return ", ".join(name for name in terms if name != "loss") or "loss"
    return "validation" if np.isnan(run.validation).any() else "update"
