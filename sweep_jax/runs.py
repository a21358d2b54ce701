"""The inputs and outputs of a sweep: methods, runs and results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from sweep_jax.buckets import bucket
from sweep_jax.inference import Compiled

Tree = Any
Terms = dict[str, jax.Array]
Batches = Callable[[int], np.ndarray | jax.Array]
Draw = Callable[[Tree, jax.Array, int], jax.Array]


class Clock(NamedTuple):
    """A run's `step` among the epoch's `steps`, and the last epoch's `validation` error (∞ if none).

    `steps` is traced, unless the optimiser needs it as a Python integer.
    """

    step: jax.Array
    steps: Any
    validation: jax.Array


@dataclass(frozen=True)
class Method:
    """A training method, written as pure functions of one run.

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
        name: Identifies the run in checkpoints, and must be unique in the sweep.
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


@dataclass(frozen=True, eq=False)
class Drawn:
    """A run's `batches` that the training program draws for itself, on the device.

    Attributes:
        draw: `(tables, epoch, steps) -> rows`, a pure function. Asking for more steps only appends rows.
            Equal functions share a compilation.
        tables: The NumPy arrays that it reads.
        steps: The steps in an epoch.
        batch: The shape of one step's rows.
        extremes: The lowest and the highest row that it can give.
    """

    draw: Draw
    tables: Tree
    steps: int
    batch: tuple[int, ...]
    extremes: tuple[int, int]

    def __call__(self, epoch: int) -> jax.Array:
        draw, steps = self.draw, bucket(self.steps)
        rows = Compiled((draw, steps), lambda tables, epoch: draw(tables, epoch, steps))(self.tables, epoch)
        return jax.device_put(np.asarray(rows)[: self.steps])


@dataclass(frozen=True)
class Failure:
    """The step and the term at which a run diverged. Steps count from 0."""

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
