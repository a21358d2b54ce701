"""The pure training of one run. `devices.py` maps these functions over many."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sweep_jax.precision import computed_in
from sweep_jax.runs import Clock, Method, Precision, Terms, Tree

_VALIDATION_BATCHES = 4  # scored at once


class Inputs(NamedTuple):
    """What sets a run apart from its neighbours during one epoch."""

    seed: jax.Array
    settings: dict[str, jax.Array]
    rows: jax.Array
    valid_rows: jax.Array | None


class Progress(NamedTuple):
    """All that a run needs to go on, and so all that a checkpoint holds."""

    model: tuple[Tree, Tree]  # params, state
    optimizer: Tree
    best_model: tuple[Tree, Tree] | None
    best_epoch: jax.Array
    epochs_done: jax.Array
    active: jax.Array
    history: Terms  # each of length `epochs`
    validation: jax.Array
    failed_step: jax.Array  # -1 while all is finite
    failed_terms: Terms  # the terms' values at that step


def _select(condition: jax.Array, new: Tree, old: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def _all_finite(tree: Tree) -> jax.Array:
    return jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]))


def _keys(seed: jax.Array) -> jax.Array:
    """One key for the initial weights, and one that each step folds its number into."""
    return jax.random.split(jax.random.key(seed))


@dataclass(frozen=True)
class Trainer:
    """Starts a run, advances it by some steps, and closes its epochs."""

    build: Callable[..., Method]
    epochs: int
    patience: int | None
    precision: Precision
    batch_mesh: Mesh | None = None  # The devices that share each batch.

    def start(self, inputs: Inputs, data: Tree) -> Progress:
        method = self.build(**inputs.settings)
        key, batch = _keys(inputs.seed)[0], self._take(data, inputs.rows[0])
        model = method.init(key, batch)
        _, (terms, _) = jax.eval_shape(method.loss, *model, batch, key, jnp.int32(0))
        if reserved := {"loss", "validation"} & set(terms):
            raise ValueError(f"A term may not be named {reserved.pop()!r}: the history uses that name.")
        names = ["loss", *terms]
        return Progress(
            model=model,
            optimizer=method.optimizer.init(model[0]),
            best_model=None if inputs.valid_rows is None else model,
            best_epoch=jnp.int32(0),
            epochs_done=jnp.int32(0),
            active=jnp.bool_(True),
            history={name: jnp.zeros(self.epochs, jnp.float32) for name in names},
            validation=jnp.full(self.epochs, jnp.inf, jnp.float32),
            failed_step=jnp.int32(-1),
            failed_terms={name: jnp.float32(0) for name in names},
        )

    def step(self, now: Progress, inputs: Inputs, data: Tree, step: jax.Array) -> Progress:
        method = self.build(**inputs.settings)
        epoch, index = jnp.divmod(step, len(inputs.rows))
        key = jax.random.fold_in(_keys(inputs.seed)[1], step)
        params, state = now.model
        gradient, batch = jax.value_and_grad(method.loss, has_aux=True), self._take(data, inputs.rows[index])
        (loss, (terms, state)), grads = computed_in(self.precision, gradient, params, state, batch, key, step)
        clock = Clock(index, len(inputs.rows), now.validation[jnp.maximum(epoch - 1, 0)])
        update = optax.with_extra_args_support(method.optimizer).update
        updates, optimizer = update(grads, now.optimizer, params, clock=clock)
        terms = jax.tree.map(jnp.float32, {"loss": loss, **terms})
        fails = (now.failed_step < 0) & ~jnp.isfinite(loss)
        return now._replace(
            model=(optax.apply_updates(params, updates), state),
            optimizer=optimizer,
            history=jax.tree.map(lambda h, t: h.at[epoch].add(t / len(inputs.rows)), now.history, terms),
            failed_step=jnp.where(fails, step, now.failed_step),
            failed_terms=_select(fails, terms, now.failed_terms),
        )

    def advance(
        self, old: Progress, inputs: Inputs, data: Tree, first: jax.Array, last: jax.Array
    ) -> Progress:
        """Takes steps `first` to `last - 1`, all of one epoch.

        The bounds are traced, so chunks of any length share one compilation. Stopped and diverged runs
        are put back once per chunk, which is far cheaper than guarding every update.
        """
        new = jax.lax.fori_loop(first, last, lambda step, now: self.step(now, inputs, data, step), old)
        overflowed = (new.failed_step < 0) & ~_all_finite(new.model)
        failed_step = jnp.where(overflowed, last - 1, new.failed_step)
        failed = old._replace(active=jnp.bool_(False), failed_step=failed_step, failed_terms=new.failed_terms)
        return _select(old.active, _select(failed_step < 0, new, failed), old)

    def close_epoch(self, old: Progress, inputs: Inputs, error: jax.Array | None) -> Progress:
        """Records the validation error, keeps the best weights, and stops the run if it is due."""
        epoch = old.epochs_done
        new = old._replace(epochs_done=epoch + 1, best_epoch=epoch, active=epoch + 1 < self.epochs)
        if error is not None:
            improved = error < old.validation[old.best_epoch]
            best_epoch = jnp.where(improved, epoch, old.best_epoch)
            new = new._replace(
                best_model=_select(improved, old.model, old.best_model),
                best_epoch=best_epoch,
                validation=old.validation.at[epoch].set(error),
                active=new.active & (epoch - best_epoch < (self.patience or self.epochs)),
            )
            diverged = old._replace(
                active=jnp.bool_(False),
                failed_step=(epoch + 1) * len(inputs.rows) - 1,
                validation=old.validation.at[epoch].set(jnp.nan),
            )
            new = _select(jnp.isfinite(error), new, diverged)
        return _select(old.active, new, old)

    def validation_errors(self, model: Tree, inputs: Inputs, data: Tree) -> jax.Array:
        validate, rows = self.build(**inputs.settings).validate, inputs.valid_rows
        if validate is None or rows is None:
            raise ValueError("The runs have validation rows, but the method has no `validate`.")
        count = -(-len(rows) // (_VALIDATION_BATCHES * inputs.rows.shape[-1]))
        blocks = jnp.resize(rows, (count, -(-len(rows) // count)))
        errors = jax.lax.map(
            lambda rows: computed_in(self.precision, validate, *model, self._take(data, rows)), blocks
        )
        if errors.shape != blocks.shape:
            raise ValueError(f"`validate` must give one error per row, not shape {errors.shape[1:]}.")
        return errors.ravel()[: len(rows)].astype(jnp.float32)

    def _take(self, data: Tree, rows: jax.Array) -> Tree:
        if self.batch_mesh is not None:
            last_axis = PartitionSpec(*[None] * (rows.ndim - 1), *self.batch_mesh.axis_names)
            rows = jax.lax.with_sharding_constraint(rows, NamedSharding(self.batch_mesh, last_axis))
        return jax.tree.map(lambda array: array.at[rows].get(mode="promise_in_bounds"), data)
