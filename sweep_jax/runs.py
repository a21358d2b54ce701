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
    """Tells an optimiser where training stands, for gradient accumulation or a plateau schedule.

    An Optax transformation that takes extra arguments receives it as `clock`.

    Attributes:
        step: The step within the current epoch, counted from 0.
        steps: The number of steps in an epoch. It is traced, unless the optimiser needs a Python integer.
        validation: The validation error after the last epoch, or infinity if there is none.
    """

    step: jax.Array
    steps: Any
    validation: jax.Array


@dataclass(frozen=True)
class Method:
    """A training method, written as pure functions of one run. See `Sweep` for an example.

    Attributes:
        init: A function `(key, batch) -> (params, state)`. `state` holds whatever gradients do not update,
            such as batch statistics.
        loss: A function `(params, state, batch, key, step) -> (loss, (terms, state))`. `terms` is a
            dictionary of named scalars to log.
        optimizer: Any Optax transformation. One that takes extra arguments receives a `Clock` as `clock`.
        validate: A function `(params, state, batch) -> errors`, with one error for each row, where lower is
            better. It is needed if the runs have validation rows.
    """

    init: Callable[[jax.Array, Tree], tuple[Tree, Tree]]
    loss: Callable[[Tree, Tree, Tree, jax.Array, jax.Array], tuple[jax.Array, tuple[Terms, Tree]]]
    optimizer: optax.GradientTransformation
    validate: Callable[[Tree, Tree, Tree], jax.Array] | None = None


@dataclass(frozen=True)
class Run:
    """One training run: its seed, its rows and its hyperparameters. See `Sweep` for an example.

    A run only names the rows that it uses, so runs on different folds share one copy of the data.

    Attributes:
        name: The name of the run in checkpoints. It must be unique within the sweep.
        seed: The seed of the initial weights and of every step's random key.
        batches: A function from the epoch to an array of row numbers, such as `shuffled_batches` returns.
            Step t trains on `rows[t]` of every array in the data. One epoch must always give the same rows.
        settings: Numbers that are passed by name to the sweep's `build`. All runs must use the same names.
        valid_rows: The rows to validate on after each epoch. If they are given, the result holds the weights
            of the best epoch.
    """

    name: str
    seed: int
    batches: Batches
    settings: Mapping[str, float] = field(default_factory=dict)
    valid_rows: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Drawn:
    """A run's `batches`, in a form that the training program can draw for itself on the device.

    Attributes:
        draw: A pure function `(tables, epoch, steps) -> rows`. Asking for more steps must only append rows.
            Functions that compare equal share a compilation.
        tables: The NumPy arrays that `draw` reads.
        steps: The number of steps in an epoch.
        batch: The shape of one step's rows.
        extremes: The lowest and the highest row number that `draw` can return.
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
    """Says where a run diverged.

    Attributes:
        run: The name of the run.
        step: The step at which a value stopped being finite, counted from 0.
        term: The name of that value, such as a term of the loss.
    """

    run: str
    step: int
    term: str

    def __str__(self) -> str:
        return f"run {self.run} diverged at step {self.step}: '{self.term}' is not finite"


@dataclass(frozen=True)
class Result:
    """The outcome of one finished run, as NumPy arrays.

    Attributes:
        params: The weights at `best_epoch`. If the run diverged, they are the best or last finite weights.
        state: The other state, such as batch statistics, at the same point.
        history: For each completed epoch, the mean of `loss` and of each term. With validation rows, it also
            has their error as `validation`.
        best_epoch: The epoch with the lowest validation error, or else the last one, counted from 0.
        failure: Where the run diverged, or None if it did not.
    """

    params: Tree
    state: Tree
    history: dict[str, np.ndarray]
    best_epoch: int
    failure: Failure | None


def shuffled_batches(rows: np.ndarray, batch_size: int, seed: int) -> Batches:
    """Creates the `batches` of a `Run` that visits every row in a new random order each epoch.

    If the rows do not divide evenly, the last batch is filled with rows from the start of the epoch.

    Args:
        rows: The numbers of the rows to train on.
        batch_size: The number of rows in a batch. It is lowered if there are fewer rows.
        seed: The seed of the order.

    Returns:
        A function from the epoch to row numbers, of shape steps×`batch_size`.

    Examples:
        >>> import numpy as np
        >>> from sweep_jax import shuffled_batches
        >>> shuffled_batches(np.arange(10), batch_size=4, seed=0)(0).shape
        (3, 4)
    """
    if len(rows) == 0 or batch_size < 1:
        raise ValueError(f"Cannot make batches of {batch_size} from {len(rows)} rows.")
    size = min(batch_size, len(rows))
    shape = (-(-len(rows) // size), size)
    return lambda epoch: np.resize(np.random.default_rng([seed, epoch]).permutation(rows), shape)
