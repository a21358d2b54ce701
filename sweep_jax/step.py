"""The pure training of one run. `programs.py` maps these functions over many."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sweep_jax.packing import Packed
from sweep_jax.precision import Precision, computed_in
from sweep_jax.runs import Clock, Draw, Method, Terms, Tree


class Inputs(NamedTuple):
    """The inputs that differ between the runs of a group. They are padded; `Sizes` has the true counts."""

    seed: Array
    settings: dict[str, Array]
    rows: Tree  # slots × steps × …, with epoch e in slot e mod slots; or the tables to draw them from
    valid_rows: Array | None  # blocks × rows


class Sizes(NamedTuple):
    """The counts that a group's runs share. They are traced, so changing one needs no new compilation."""

    steps: Array  # in an epoch
    valid_rows: Array
    epochs: Array
    patience: Array


class Progress(NamedTuple):
    """A run's whole training state, which is what a checkpoint holds."""

    model: tuple[Tree, Tree]  # params, which are `Packed` on the devices; state
    optimizer: Tree
    best_model: tuple[Tree, Tree] | None
    best_epoch: Array
    epochs_done: Array
    active: Array
    history: Terms  # each with a place for every epoch
    validation: Array
    failed_step: Array  # -1 while all is finite
    failed_terms: Terms  # the terms' values at that step

    def with_params(self, convert: Callable[[Tree], Tree]) -> "Progress":
        best = self.best_model and (convert(self.best_model[0]), self.best_model[1])
        return self._replace(model=(convert(self.model[0]), self.model[1]), best_model=best)


def _select(condition: Array, new: Tree, old: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def _all_finite(tree: Tree) -> Array:
    return jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]))


def _keys(seed: Array) -> Array:
    """Returns a key for the initial weights, and one that each step folds its number into."""
    return jax.random.split(jax.random.key(seed))


@functools.lru_cache(8)
def _traces(build: Callable[..., Method], precision: Precision, shapes: str) -> tuple[Tree, Tree]:
    """Returns a method's `init` and gradient. They are jitted only so that JAX traces each of them once."""

    def init(settings: Tree, key: Array, batch: Tree) -> Tree:
        return computed_in("float32", build(**settings).init, key, batch)

    def gradient(settings: Tree, *arguments: Tree) -> Tree:
        return computed_in(precision, jax.value_and_grad(build(**settings).loss, has_aux=True), *arguments)

    return jax.jit(init), jax.jit(gradient)


@dataclass(frozen=True)
class Trainer:
    """Starts a run, advances it by some steps, and closes its epochs. Equal trainers share their programs."""

    build: Callable[..., Method]
    precision: Precision
    shapes: str  # of a batch and of the settings
    most_epochs: int
    most_steps: int
    draw: Draw | None  # Without it, the inputs list the rows.
    fixed_steps: int | None = None  # for an optimiser that needs `Clock.steps` as a Python integer
    batch_mesh: Mesh | None = None  # The devices that share each batch.

    def start(self, inputs: Inputs, data: Tree) -> Progress:
        init, gradient = _traces(self.build, self.precision, self.shapes)
        key, batch = _keys(inputs.seed)[0], self._take(data, self._rows(inputs, jnp.int32(0))[0])
        model = init(inputs.settings, key, batch)
        (_, (terms, _)), _ = jax.eval_shape(gradient, inputs.settings, *model, batch, key, jnp.int32(0))
        if reserved := {"loss", "validation"} & set(terms):
            raise ValueError(f"A term may not be named {reserved.pop()!r}: the history uses that name.")
        names, optimizer = ["loss", *terms], self.build(**inputs.settings).optimizer.init(model[0])
        model = Packed.of(model[0]), model[1]
        return Progress(
            model=model,
            optimizer=optimizer,
            best_model=None if inputs.valid_rows is None else model,
            best_epoch=jnp.int32(0),
            epochs_done=jnp.int32(0),
            active=jnp.bool_(True),
            history={name: jnp.zeros(self.most_epochs, jnp.float32) for name in names},
            validation=jnp.full(self.most_epochs, jnp.inf, jnp.float32),
            failed_step=jnp.int32(-1),
            failed_terms={name: jnp.float32(0) for name in names},
        )

    def update(self, now: Progress, inputs: Inputs, grads: Tree, params: Tree, clock: Clock) -> Tree:
        optimizer = optax.with_extra_args_support(self.build(**inputs.settings).optimizer)
        return optimizer.update(grads, now.optimizer, params, clock=clock)

    def step(self, now: Progress, inputs: Inputs, batch: Tree, sizes: Sizes, step: Array) -> Progress:
        epoch, index = jnp.divmod(step, sizes.steps)
        key, params = jax.random.fold_in(_keys(inputs.seed)[1], step), now.model[0].tree()
        gradient = _traces(self.build, self.precision, self.shapes)[1]
        (loss, (terms, state)), grads = gradient(inputs.settings, params, now.model[1], batch, key, step)
        clock = Clock(index, self.fixed_steps or sizes.steps, now.validation[jnp.maximum(epoch - 1, 0)])
        updates, optimizer = self.update(now, inputs, grads, params, clock)
        terms = jax.tree.map(jnp.float32, {"loss": loss, **terms})
        fails = (now.failed_step < 0) & ~jnp.isfinite(loss)
        return now._replace(
            model=(optax.apply_updates(now.model[0], now.model[0].holding(updates)), state),
            optimizer=optimizer,
            history=jax.tree.map(lambda h, t: h.at[epoch].add(t / sizes.steps), now.history, terms),
            failed_step=jnp.where(fails, step, now.failed_step),
            failed_terms=_select(fails, terms, now.failed_terms),
        )

    def advance(
        self, old: Progress, inputs: Inputs, data: Tree, sizes: Sizes, first: Array, last: Array
    ) -> Progress:
        """Takes steps `first` to `last - 1`, all of one epoch.

        Stopped and diverged runs are rolled back at the end, which is far cheaper than guarding every update.
        """
        rows = self._rows(inputs, first // sizes.steps)

        def step(number: Array, now: Progress) -> Progress:
            return self.step(now, inputs, self._take(data, rows[number % sizes.steps]), sizes, number)

        new = jax.lax.fori_loop(first, last, step, old)
        overflowed = (new.failed_step < 0) & ~_all_finite(new.model)
        failed_step = jnp.where(overflowed, last - 1, new.failed_step)
        failed = old._replace(active=jnp.bool_(False), failed_step=failed_step, failed_terms=new.failed_terms)
        return _select(old.active, _select(failed_step < 0, new, failed), old)

    def advance_and_close(
        self, old: Progress, inputs: Inputs, data: Tree, sizes: Sizes, first: Array, last: Array
    ) -> Progress:
        """Calls `advance`, then `close_epoch` if the epoch ends. All data must be on the device."""
        new, ended = self.advance(old, inputs, data, sizes, first, last), last % sizes.steps == 0
        error = None
        if inputs.valid_rows is not None:
            count = jnp.where(ended, sizes.valid_rows, 0)
            error = self.summed_errors(new.model, inputs, data, count) / sizes.valid_rows
        return self.close_epoch(new, error, sizes, ended)

    def close_epoch(self, old: Progress, error: Array | None, sizes: Sizes, ended: Array) -> Progress:
        """Records the validation error, keeps the best weights, and applies the stopping rules."""
        epoch, closes = old.epochs_done, old.active & ended
        if error is None:
            return old._replace(
                epochs_done=epoch + closes,
                best_epoch=jnp.where(closes, epoch, old.best_epoch),
                active=jnp.where(closes, epoch + 1 < sizes.epochs, old.active),
            )
        finite = jnp.isfinite(error)
        improved = closes & finite & (error < old.validation[old.best_epoch])
        best_epoch = jnp.where(improved, epoch, old.best_epoch)
        continues = finite & (epoch + 1 < sizes.epochs) & (epoch - best_epoch < sizes.patience)
        validation = old.validation.at[epoch].set(jnp.where(finite, error, jnp.nan))
        return old._replace(
            best_model=_select(improved, old.model, old.best_model),
            best_epoch=best_epoch,
            epochs_done=epoch + (closes & finite),
            active=jnp.where(closes, continues, old.active),
            validation=jnp.where(closes, validation, old.validation),
            failed_step=jnp.where(closes & ~finite, (epoch + 1) * sizes.steps - 1, old.failed_step),
        )

    def summed_errors(self, model: Tree, inputs: Inputs, data: Tree, count: Array) -> Array:
        """Sums the errors of the first `count` validation rows."""
        validate, blocks = self.build(**inputs.settings).validate, inputs.valid_rows
        if validate is None or blocks is None:
            raise ValueError("The runs have validation rows, but the method has no `validate`.")
        size, weights = blocks.shape[1], (model[0].tree(), model[1])

        def add(block: Array, total: Array) -> Array:
            errors = computed_in(self.precision, validate, *weights, self._take(data, blocks[block]))
            if errors.shape != (size,):
                raise ValueError(f"`validate` must give one error per row, not shape {errors.shape}.")
            return total + jnp.sum(errors.astype(jnp.float32), where=block * size + jnp.arange(size) < count)

        return jax.lax.fori_loop(0, -(-count // size), add, jnp.float32(0))

    def _rows(self, inputs: Inputs, epoch: Array) -> Array:
        if self.draw is None:
            return jax.lax.dynamic_index_in_dim(inputs.rows, epoch % len(inputs.rows), keepdims=False)
        return self.draw(inputs.rows, epoch, self.most_steps)

    def _take(self, data: Tree, rows: Array) -> Tree:
        if self.batch_mesh is not None:
            last_axis = PartitionSpec(*[None] * (rows.ndim - 1), *self.batch_mesh.axis_names)
            rows = jax.lax.with_sharding_constraint(rows, NamedSharding(self.batch_mesh, last_axis))
        return jax.tree.map(lambda array: array.at[rows].get(mode="promise_in_bounds"), data)
