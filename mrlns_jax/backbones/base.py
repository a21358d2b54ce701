"""The interface that a model implements so that MRLNS can train it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Modality, pooled
from fit_jax.nn.layers import MLP
from fit_jax.settings import Configurable
from mrlns_jax.losses import Task, prediction_loss
from mrlns_jax.training.recipe import Recipe


class Codes(NamedTuple):
    """The learned features of a batch, as `Backbone.extract` returns them.

    Attributes:
        invariant: For each modality, the code R_I of what it shares with the others: a B×d array or `Frames`.
        specific: For each modality, the code R_S of what it alone holds, in the same form.
        extra: Anything else that the backbone's own `predict` or `loss` needs.
    """

    invariant: Any
    specific: Any
    extra: Any = None


class Prediction(NamedTuple):
    """The outputs of a predictor, together with anything else that the backbone's loss needs.

    Attributes:
        outputs: B×K values or logits. The auxiliary heads return M×B×K, with one entry for each modality.
        extra: Any further arrays for the backbone's `loss`.
    """

    outputs: Array
    extra: Any = None


class Forward(NamedTuple):
    """The result of a forward pass, as a backbone's `loss` receives it.

    `heads` holds the outputs of the invariant heads if the backbone sets `loss_reads_heads`, or else None.
    """

    codes: Codes
    prediction: Prediction
    heads: Prediction | None


def task_outputs(outputs: Array, task: Task) -> Array:
    """Drops the last axis of the outputs, as the losses expect, unless the task is `multiclass`."""
    return outputs if task == "multiclass" else outputs[..., 0]


def mean_error(outputs: Array, labels: Array, task: Task) -> Array:
    """Returns L_pred of …×B×K outputs: the mean over the batch, and the sum over any axes before it."""
    targets = jnp.broadcast_to(labels, outputs.shape[:-1])
    return prediction_loss(task_outputs(outputs, task), targets, task).mean(axis=-1).sum()


class OnePerModality(MLP):
    """Applies a separate MLP to each of M inputs of equal width. Sequences are first averaged over time."""

    def __call__(self, inputs: Any, *_: Any) -> Array:
        stacked = inputs if isinstance(inputs, Array) else jnp.stack([pooled(x) for x in inputs])
        return nn.vmap(MLP.__call__, variable_axes={"params": 0}, split_rngs={"params": True})(self, stacked)


class Config(dict[str, Any]):
    """A dictionary of settings that can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no setting {name!r}.")
        return self[name]


class Backbone(Configurable, ABC):
    """A network that MRLNS can train. Subclass it to use an architecture of your own.

    A backbone splits each modality into two codes (vectors of learned features), and predicts the label from
    them. The invariant code holds what the modalities share, and the specific code holds the rest.

    `extract`, `predict` and `loss` each run inside a compact Flax Linen module. So they create their layers
    inline, and may use the `dropout` key and batch statistics. MRLNS makes the complements by calling
    `extract` with a second set of weights. A saved model keeps only the weights of `extract` and `predict`.

    Args:
        config: Settings by name. The estimator adds its own, such as `hidden`.

    Attributes:
        config: Every setting, as an attribute. A setting that the class declares is also its own attribute.
        recipe: The training settings to use where the user gives none.
        loss_reads_heads: Whether `loss` needs the outputs of `invariant_heads`.
        needs_three: Whether the inputs must be text, audio and vision, in that order.

    Examples:
        >>> import flax.linen as nn
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import Backbone, Codes, MRLNSClassifier, synthetic_data
        >>> class Linear(Backbone):
        ...     def extract(self, inputs, training):
        ...         shared = nn.Dense(4)
        ...         return Codes([shared(x) for x in inputs], [nn.Dense(4)(x) for x in inputs])
        ...
        ...     def predict(self, codes, outputs, training):
        ...         return nn.Dense(outputs)(jnp.hstack([*codes.invariant, *codes.specific]))
        >>> X, y, _ = synthetic_data(200, s=0.3)
        >>> MRLNSClassifier(backbone=Linear(), epochs=5, random_state=0).fit(X, y).transform(X).shape
        (200, 16)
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
        """Encodes a batch.

        Args:
            inputs: One entry for each modality: a B×D array, or `Frames` for sequences.
            training: Whether this is a training step, for dropout and batch statistics.

        Returns:
            Each modality's codes. All invariant codes must have one width, and so must all specific codes.
        """

    @abstractmethod
    def predict(self, codes: Codes, outputs: int, training: bool) -> Array | Prediction:
        """Predicts the label from the codes. This is the paper's main predictor, F_P.

        Args:
            codes: What `extract` returned.
            outputs: The number of values or logits to return for each example.
            training: Whether this is a training step.

        Returns:
            An array of shape B×`outputs`, or a `Prediction` that holds one.
        """

    def loss(self, forward: Forward, labels: Array, task: Task) -> Array | Mapping[str, Array]:
        """Computes the backbone's own loss. The default is the batch mean of `prediction_loss`.

        Args:
            forward: The batch's `codes` and `prediction`, and its `heads` if `loss_reads_heads` is set.
            labels: The B labels.
            task: `regression`, `binary` or `multiclass`.

        Returns:
            A scalar, or a dictionary of named scalars that are logged separately and added up.
        """
        return mean_error(forward.prediction.outputs, labels, task)

    def invariant_heads(self, outputs: int) -> nn.Module:
        """Creates the auxiliary heads F_I, which predict the label from each invariant code.

        Args:
            outputs: The number of values or logits for each example.

        Returns:
            A module that maps M codes to an array of shape M×B×`outputs`. It may instead return a
            `Prediction`, whose `extra` must have B rows. The default is an MLP for each modality.
        """
        return OnePerModality(self.config.hidden, outputs)

    def specific_heads(self, outputs: int) -> nn.Module:
        """Creates the auxiliary heads F_S, which predict the label from each specific code.

        Args:
            outputs: The number of values or logits for each example.

        Returns:
            A module that maps M codes, averaged over time, to an array of shape M×B×`outputs`.
        """
        return OnePerModality(self.config.hidden, outputs)
