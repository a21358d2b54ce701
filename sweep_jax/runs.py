"""What goes into a sweep, and what comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax

Tree = Any
Terms = dict[str, jax.Array]
Batches = Callable[[int], np.ndarray | jax.Array]
Precision = Literal["float32", "bfloat16"]


class Clock(NamedTuple):
    """Where a run is: the `step` among the epoch's `steps`, and the last epoch's `validation` error or ∞."""

    step: jax.Array
    steps: int
    validation: jax.Array


@dataclass(frozen=True)
class Method:
    """A way to train, as pure functions of one run.

    Attributes:
        init: `(key, batch) -> (params, state)`. `state` is what gradients do not update.
        loss: `(params, state, batch, key, step) -> (loss, (terms, state))`, with scalar named terms.
        optimizer: Any Optax transformation. One that takes extra arguments gets a `Clock` as `clock`.
        validate: `(params, state, batch) -> errors`, one per row; lower is better. Needed for runs
            that have validation rows.
    """

    init: Callable[[jax.Array, Tree], tuple[Tree, Tree]]
    loss: Callable[[Tree, Tree, Tree, jax.Array, jax.Array], tuple[jax.Array, tuple[Terms, Tree]]]
    optimizer: optax.GradientTransformation
    validate: Callable[[Tree, Tree, Tree], jax.Array] | None = None


@dataclass(frozen=True)
class Run:
    """One training run. A fold is a choice of rows, so runs on different folds share one copy of the data.

    Attributes:
        name: Unique in the sweep; it finds the run in a checkpoint.
        seed: Decides the initial weights and every step's key.
        batches: `epoch -> rows`, integers whose first axis counts the steps. Step t sees every array of
            the data indexed by `rows[t]`. It must give the same rows whenever it is asked.
        settings: Numbers for the sweep's `build` function. All runs name the same ones.
        valid_rows: Rows scored after each epoch. With them, the result holds the best epoch's weights.
    """

    name: str
    seed: int
    batches: Batches
    settings: Mapping[str, float] = field(default_factory=dict)
    valid_rows: np.ndarray | None = None


@dataclass(frozen=True)
class Failure:
    """Where a run first stopped being finite. Steps count from 0."""

    run: str
    step: int
    term: str

    def __str__(self) -> str:
        return f"run {self.run} diverged at step {self.step}: '{self.term}' is not finite"


@dataclass(frozen=True)
class Result:
    """A finished run, as NumPy arrays.

    Attributes:
        params: The weights of `best_epoch`. After a failure, the best or last finite ones.
        state: The other state that goes with them.
        history: Per completed epoch, the mean of `loss` and of each term, and `validation` if any.
        best_epoch: The epoch of lowest validation error, or else the last. Epochs count from 0.
        failure: None unless the run diverged.
    """

    params: Tree
    state: Tree
    history: dict[str, np.ndarray]
    best_epoch: int
    failure: Failure | None


def shuffled_batches(rows: np.ndarray, batch_size: int, seed: int) -> Batches:
    """Visits all of `rows` in a new order each epoch. The last batch is filled from the epoch's first."""
    if len(rows) == 0 or batch_size < 1:
        raise ValueError(f"Cannot make batches of {batch_size} from {len(rows)} rows.")
    size = min(batch_size, len(rows))
    shape = (-(-len(rows) // size), size)
    return lambda epoch: np.resize(np.random.default_rng([seed, epoch]).permutation(rows), shape)


def hold_out(
    rows: np.ndarray, strata: np.ndarray, share: float, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The rows kept, and a random `share` of each stratum. `strata` is indexed by row."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    ordered = shuffled[np.argsort(strata[shuffled], kind="stable")]
    held = np.diff(np.floor(share * np.arange(len(rows) + 1) + 0.5)) > 0
    return np.sort(ordered[~held]), np.sort(ordered[held])
