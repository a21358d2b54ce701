"""The network of `mrlns_plus` and its training step, which its expert and its public objective share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from fit_jax.frames import Modality, pooled
from fit_jax.model import Tree, Weights
from fit_jax.nn.functions import cosine_decay
from fit_jax.nn.kernels import random_bytes
from fit_jax.nn.passes import in_mode
from mrlns_jax.losses import Task, prediction_loss
from mrlns_jax.plus.losses import mrlns_plus_loss
from mrlns_jax.training.model import averaged
from sweep_jax import Method

_HIDING = 0.15  # The chance that a modality is hidden from the joint head.
_AVERAGED_STEPS = 100


class FoldOutputs(NamedTuple):
    """The joint head's B×K outputs, the own heads' M×B×K, and the M×B×d codes that they read."""

    joint: Array
    own: Array
    codes: Array


class FoldNetwork(nn.Module):
    """A head on each modality, and a joint one on those that are `seen` (B×M).

    A user's `encoders` come before our first layer, and a user's `head` replaces the joint head's last two.
    """

    code: int
    width: int
    outputs: int
    encoders: tuple[Any, ...] = ()
    head: Any = None

    @nn.compact
    def __call__(self, xs: list[Modality], seen: Array, training: bool = False) -> FoldOutputs:
        def dense(name: str, x: Array, size: int) -> Array:
            """A stack of inputs gets a stack of layers in one product, which compiles sooner."""
            kernel = self.param(f"{name}_kernel", _uniform, (*x.shape[:-2], x.shape[-1], size))
            bias = self.param(f"{name}_bias", nn.initializers.zeros, (*x.shape[:-2], 1, size))
            return x @ kernel + bias

        xs = list(xs)
        for m, encoder in enumerate(self.encoders):
            if encoder is not None:  # One module may stand for several modalities, each with its own weights.
                xs[m] = in_mode(encoder.copy(name=f"encoder_{m}"), xs[m], training)
        codes = nn.gelu(jnp.stack([dense(f"encoder_{m}", pooled(x), self.code) for m, x in enumerate(xs)]))
        shares = seen.T / jnp.sqrt(jnp.maximum(seen.sum(axis=1), 1))
        mixed = nn.gelu(jnp.sum(dense("mixers", codes, self.width) * shares[..., None], axis=0))
        if self.head is None:
            joint = dense("joint", nn.gelu(dense("hidden", mixed, self.width)), self.outputs)
        elif (joint := in_mode(self.head, mixed, training)).shape != (len(mixed), self.outputs):
            raise ValueError(f"head must return the shape {(len(mixed), self.outputs)}, not {joint.shape}.")
        return FoldOutputs(joint, dense("heads", codes, self.outputs), codes)


def _uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Draws as one vector, because the generator compiles slowly for more axes."""
    return (2 * jax.random.uniform(key, (math.prod(shape),)) - 1).reshape(shape) * math.sqrt(3 / shape[-2])


def _noisy(key: Array, xs: Tree, present: Array, dropout: Callable[[int], Any]) -> tuple[Tree, Array]:
    """Returns the inputs after dropout, and the modalities that the joint head sees: one at least."""
    leaves, structure = jax.tree.flatten(xs)
    sizes = [math.prod(x.shape[1:]) if jnp.issubdtype(x.dtype, jnp.floating) else 0 for x in leaves]
    rate, (rows, count) = dropout(sum(sizes)), present.shape
    ends = np.cumsum(sizes) * (rate is not None)
    # Four numbers, on a grid of 256, come from each random word, which is the dearest part of a step.
    *noise, draws = jnp.split(random_bytes(key, (rows, ends[-1] + count)) / 256, ends, axis=1)
    leaves = [
        x * (u.reshape(x.shape) >= rate) / (1 - rate) if u.size else x
        for x, u in zip(leaves, noise, strict=True)
    ]
    draws = jnp.where(present, draws, -1)
    seen = present & ((draws >= _HIDING) | (draws == draws.max(axis=1, keepdims=True)))
    return jax.tree.unflatten(structure, leaves), seen


@dataclass(frozen=True)
class FoldModel:
    """A network with its task. A batch has the inputs `xs`, `present` (B×M), `labels` and `weights`.

    The state holds the running average of the weights, which is what is validated and what is kept.
    """

    network: FoldNetwork
    task: Task

    def apply(
        self, weights: Weights, xs: Tree, seen: Array, key: Array | None = None
    ) -> tuple[FoldOutputs, Tree]:
        """Returns the outputs, as the losses take them, and the new batch statistics. A `key` is training."""
        params, statistics = weights[0], {name: weights[1][name] for name in weights[1] if name != "average"}
        found: Any = self.network.apply(
            {"params": params, **statistics},
            xs,
            seen,
            key is not None,
            rngs=None if key is None else {"dropout": key},
            mutable=list(statistics),
        )
        (joint, own, codes), statistics = found
        if self.task != "multiclass":
            joint, own = joint[..., 0], own[..., 0]
        return FoldOutputs(joint, own, codes), statistics

    def method(
        self, dropout: Callable[[int], Any], learning_rate: Any, weight_decay: Any, steps: Any
    ) -> Method:
        """`dropout` gives the rate for a number of input columns, or None, which saves a third of a step."""

        def init(key: Array, batch: Tree) -> Weights:
            state = dict(self.network.init(key, batch["xs"], batch["present"]))
            params = state.pop("params")
            return params, state | {"average": ravel_pytree(params)[0]}

        def loss(params: Tree, state: Tree, batch: Tree, key: Array, step: Array) -> Tree:
            present = batch["present"]
            xs, seen = _noisy(key, batch["xs"], present, dropout)
            (joint, own, _), statistics = self.apply((params, state), xs, seen, jax.random.fold_in(key, 1))
            terms = mrlns_plus_loss(
                batch["labels"], joint, own, self.task, present=present.T, weights=batch["weights"]
            )
            rate = jnp.maximum(1 / _AVERAGED_STEPS, 8 / (step + 8))
            average = optax.incremental_update(ravel_pytree(params)[0], state["average"], rate)
            return terms.joint + terms.sufficiency / len(xs), (
                terms._asdict(),
                statistics | {"average": average},
            )

        def validate(params: Tree, state: Tree, batch: Tree) -> Array:
            joint = self.apply(averaged(params, state), batch["xs"], batch["present"])[0].joint
            errors = prediction_loss(joint, batch["labels"], self.task)
            return batch["weights"] * (errors**2 if self.task == "regression" else errors)

        optimizer = optax.adamw(cosine_decay(learning_rate, steps), weight_decay=weight_decay)
        return Method(init, loss, optax.flatten(optimizer), validate)
