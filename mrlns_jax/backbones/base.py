"""What MRLNS asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Modality, pooled
from fit_jax.nn.layers import MLP
from fit_jax.settings import Configurable
from mrlns_jax.config import Config
from mrlns_jax.losses import Task, prediction_loss
from mrlns_jax.training.recipe import Recipe


class Codes(NamedTuple):
    """R_I and R_S of each modality, as B×d arrays or `Frames`. `extra` is for the backbone's own use."""

    invariant: Any
    specific: Any
    extra: Any = None


class Prediction(NamedTuple):
    """B×K values or logits (M×B×K from the heads), and whatever else the backbone's loss needs."""

    outputs: Array
    extra: Any = None


class Forward(NamedTuple):
    """What a backbone's loss sees of a batch. `heads` is None unless it sets `loss_reads_heads`."""

    codes: Codes
    prediction: Prediction
    heads: Prediction | None


def task_outputs(outputs: Array, task: Task) -> Array:
    """Shapes …×K outputs as the losses take them: only `multiclass` keeps the last axis."""
    return outputs if task == "multiclass" else outputs[..., 0]


def mean_error(outputs: Array, labels: Array, task: Task) -> Array:
    """Returns L_pred of …×B×K outputs: the mean over the batch, and the sum over any axes before it."""
    targets = jnp.broadcast_to(labels, outputs.shape[:-1])
    return prediction_loss(task_outputs(outputs, task), targets, task).mean(axis=-1).sum()


class OnePerModality(MLP):
    """Applies an MLP of its own to each of M pooled inputs of one width."""

    def __call__(self, inputs: Any, *_: Any) -> Array:
        stacked = inputs if isinstance(inputs, Array) else jnp.stack([pooled(x) for x in inputs])
        return nn.vmap(MLP.__call__, variable_axes={"params": 0}, split_rngs={"params": True})(self, stacked)


class Backbone(Configurable, ABC):
    """A model that splits each modality into an invariant and a specific code. Subclass it for your own.

    `extract`, `predict` and `loss` each run inside a compact Flax Linen module, so they create their layers
    inline, and may use the `dropout` key and batch statistics. MRLNS makes the complement by giving `extract`
    a second set of weights. An exported model keeps only the weights of `extract` and `predict`.

    Attributes:
        config: Every setting, as an attribute. Those that the class declares are its own attributes too.
        recipe: Its training settings, where the user gives none.
        loss_reads_heads: Whether `loss` needs the outputs of `invariant_heads`.
        needs_three: Whether the inputs must be text, audio and vision, in that order.
    """

    config = Config()
    recipe = Recipe()
    loss_reads_heads = False
    needs_three = False

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        self.config = Config(config or {})
        Configurable.__init__(self, self.config)

    @abstractmethod
    def extract(self, inputs: Sequence[Modality], training: bool) -> Codes:
        """Returns the codes of M inputs, each B×D or `Frames`. Codes of one kind must have one width."""

    @abstractmethod
    def predict(self, codes: Codes, outputs: int, training: bool) -> Array | Prediction:
        """Applies F_P, and returns B×`outputs` values or logits."""

    def loss(self, forward: Forward, labels: Array, task: Task) -> Array | Mapping[str, Array]:
        """Returns the backbone's own loss: a scalar, or named scalars to be added. The default is L_pred."""
        return mean_error(forward.prediction.outputs, labels, task)

    def invariant_heads(self, outputs: int) -> nn.Module:
        """Returns F_I: a module from M codes to M×B×`outputs`, or a `Prediction` whose `extra` has B rows."""
        return OnePerModality(self.config.hidden, outputs)

    def specific_heads(self, outputs: int) -> nn.Module:
        """Returns F_S: a module from M pooled codes to M×B×`outputs`."""
        return OnePerModality(self.config.hidden, outputs)
