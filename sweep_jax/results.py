"""Reads each run's result, and each epoch's terms, from the state of its group."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from sweep_jax.runs import Failure, Result, Tree
from sweep_jax.step import Progress

Log = Callable[[str, int, dict[str, float]], None]


def history(state: Progress) -> dict[str, Tree]:
    return state.history | ({} if state.best_model is None else {"validation": state.validation})


def log_epoch(log: Log, names: Sequence[str], terms: Tree, epochs_done: np.ndarray, epoch: int) -> None:
    """`terms` is a group's `history`."""
    for index, name in enumerate(names):
        if epochs_done[index] > epoch:
            log(name, epoch, {term: float(values[index, epoch]) for term, values in terms.items()})


def results_of(names: Sequence[str], group: Progress) -> dict[str, Result]:
    def result(index: int, name: str) -> Result:
        run = jax.tree.map(lambda leaf: leaf[index].copy(), group._replace(optimizer=None))
        params, state = run.best_model or run.model
        failure = None if run.failed_step < 0 else Failure(name, int(run.failed_step), _failed_term(run))
        terms = {term: values[: run.epochs_done] for term, values in history(run).items()}
        return Result(params, state, terms, int(run.best_epoch), failure)

    return {name: result(index, name) for index, name in enumerate(names)}


def _failed_term(run: Progress) -> str:
    terms = [name for name, value in run.failed_terms.items() if not np.isfinite(value)]
    if terms:
        return ", ".join(name for name in terms if name != "loss") or "loss"
    return "validation" if np.isnan(run.validation).any() else "update"
