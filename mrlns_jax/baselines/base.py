"""What the library asks of a model without invariant and specific codes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jax import Array

from fit_jax.frames import Frames
from fit_jax.settings import Configurable
from mrlns_jax.backbones.base import Prediction, mean_error
from mrlns_jax.losses import Task
from mrlns_jax.training.recipe import Recipe


class BatchRows(NamedTuple):
    """The `numbers` of a batch's rows in the data. All are below `total`."""

    numbers: Array
    total: int


class Baseline(Configurable, ABC):
    """A fusion model. `predict` and `loss` create their layers inline, as those of a `Backbone` do."""

    recipe = Recipe()
    needs_three = True  # The inputs must be text, audio and vision, in that order.
    needs_alignment = False  # It was designed for modalities that are aligned to the words.
    needs_rows = False  # It keeps state for each training row, so `loss_of_rows` trains it.
    regression_only = False
    tunes_text = False  # Set on an instance whose text comes from a BERT that is trained with it.

    @abstractmethod
    def predict(self, inputs: Sequence[Frames], outputs: int, training: bool) -> Array | Prediction:
        """Returns B×`outputs` values or logits. A vector arrives as a sequence of one frame."""

    def loss(self, prediction: Prediction, labels: Array, task: Task) -> Array | Mapping[str, Array]:
        """Returns a scalar, or named scalars to be added. The default is L_pred."""
        return mean_error(prediction.outputs, labels, task)

    def loss_of_rows(self, prediction: Prediction, labels: Array, rows: BatchRows) -> Mapping[str, Array]:
        """Replaces `loss` in the training of a model that sets `needs_rows`."""
        raise NotImplementedError

    def rate_factor(self, part: str, layer: str) -> float:
        """Returns the learning rate's multiplier for a layer of `text`, `predictor` or `objective`."""
        return 1.0
