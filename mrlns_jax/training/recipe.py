"""How a model is trained unless the user says otherwise, and the Optax transformation for that."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from sweep_jax import Clock
from sweep_jax.runs import Tree


@dataclass(frozen=True)
class Recipe:
    """A model's own training settings. The optimiser is Adam.

    Attributes:
        batch_size: The number of samples in a batch.
        learning_rate: Adam's learning rate.
        patience: Training stops this many epochs after the best.
        weight_decay: The weight of an L2 penalty, whose gradient is added before Adam's step.
        accumulate: How many batches' gradients are summed for an update. An epoch's last sum may have fewer.
        clip: The bound on each element of that sum, applied after every batch.
        clip_norm: The bound on the gradient's norm.
        plateau: The rate is halved after this many epochs in a row without a gain in validation.

    Examples:
        >>> from mrlns_jax import Backbone, Recipe
        >>> class Patient(Backbone):
        ...     recipe = Recipe(batch_size=16, learning_rate=1e-4, patience=50)
        >>> Patient.recipe.accumulate
        1
    """

    batch_size: int = 64
    learning_rate: float = 1e-3
    patience: int = 15
    weight_decay: float = 0.0
    accumulate: int = 1
    clip: float | None = None
    clip_norm: float | None = None
    plateau: int | None = None

    def optimizer(self) -> optax.GradientTransformation:
        optimizer: optax.GradientTransformation = optax.adam(self.learning_rate)
        if isinstance(self.weight_decay, Array) or self.weight_decay:  # An array may be traced.
            optimizer = optax.chain(optax.add_decayed_weights(self.weight_decay), optimizer)
        if self.clip_norm:
            optimizer = optax.chain(optax.clip_by_global_norm(self.clip_norm), optimizer)
        if self.clip or self.accumulate > 1:
            optimizer = _accumulated(optimizer, self.accumulate, self.clip or jnp.inf)
        if self.plateau:
            optimizer = optax.chain(optimizer, _halved_on_plateau(self.plateau))
        # One vector for all weights: a kernel for each of DMD's hundreds would take minutes to compile.
        return optax.flatten(optimizer)


def _accumulated(inner: optax.GradientTransformation, batches: int, bound: float) -> Any:
    """`optax.MultiSteps` can neither clip the running sum nor close a group at the epoch's end."""

    def init(params: Tree) -> Tree:
        return optax.tree.zeros_like(params), inner.init(params)

    def update(grads: Tree, state: Tree, params: Tree = None, *, clock: Clock) -> Tree:
        total = jax.tree.map(lambda old, new: jnp.clip(old + new, -bound, bound), state[0], grads)
        nothing, done = optax.tree.zeros_like(total), clock.step + 1

        def apply() -> Tree:
            updates, inner_state = inner.update(total, state[1], params)
            return updates, (nothing, inner_state)

        complete = (done % batches == 0) | (done == clock.steps)
        return jax.lax.cond(complete, apply, lambda: (nothing, (total, state[1])))

    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]


def _halved_on_plateau(epochs: int) -> Any:
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=epochs, rtol=1e-4)

    def update(updates: Tree, state: Any, params: Tree = None, *, clock: Clock) -> Tree:
        scored: Array = (clock.step == 0) & jnp.isfinite(clock.validation)
        state = optax.tree.where(scored, plateau.update({}, state, value=clock.validation)[1], state)
        return optax.tree.scale(state.scale, updates), state

    return optax.GradientTransformationExtraArgs(plateau.init, update)  # type: ignore[arg-type]
