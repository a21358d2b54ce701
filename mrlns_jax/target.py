"""The label, as the user has it and as a model sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mrlns_jax.losses import Task


@dataclass(frozen=True)
class Target:
    """A model sees class numbers, or (value − mean)/scale.

    Attributes:
        task: Which loss applies.
        classes: Their number, if `multiclass`.
        span: The range of the training values, as the model sees them.
        names: The classes, by number.
        threshold: The audit counts a value as right if it is on the label's side of this.
    """

    task: Task
    classes: int = 0
    span: float = 6.0
    names: Sequence[Any] = ()
    mean: float = 0.0
    scale: float = 1.0
    threshold: float = 0.0

    @classmethod
    def of_classes(cls, names: Sequence[Any]) -> "Target":
        return cls("binary", names=names) if len(names) == 2 else cls("multiclass", len(names), names=names)

    @classmethod
    def of_values(cls, train: np.ndarray) -> "Target":
        mean, scale, median = float(train.mean()), float(train.std()) or 1.0, float(np.median(train))
        return cls("regression", 0, float(np.ptp(train)) / scale, (), mean, scale, median)

    def numbers(self, labels: np.ndarray) -> np.ndarray:
        """Returns the number of each label's class, or else the labels themselves."""
        if not self.names:
            return labels
        distinct, places = np.unique(labels, return_inverse=True)
        known = {name: number for number, name in enumerate(self.names)}
        if unknown := [label for label in distinct.tolist() if label not in known]:
            raise ValueError(f"The labels have {unknown[0]!r}, a class that the model was not trained on.")
        return np.array([known[label] for label in distinct.tolist()], np.int32)[places]

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Returns the user's labels as a model sees them."""
        if self.task == "regression":
            return np.asarray((labels - self.mean) / self.scale, np.float32)
        return self.numbers(labels)

    def from_columns(self, outputs: np.ndarray) -> np.ndarray:
        """Turns N×K log-probabilities, or one column of values, into a model's outputs."""
        if self.task == "multiclass":
            return outputs
        return outputs[..., 1] - outputs[..., 0] if self.task == "binary" else outputs[..., 0]

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Returns values or class numbers."""
        if self.task == "regression":
            return outputs.astype(np.float64) * self.scale + self.mean
        return outputs.argmax(axis=-1) if self.task == "multiclass" else (outputs > 0).astype(int)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        both = logits if self.task == "multiclass" else np.stack([np.zeros_like(logits), logits], axis=-1)
        odds = np.exp(both.astype(np.float64) - both.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def right(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if self.task == "regression":
            return (self.decode(outputs) > self.threshold) == (labels > self.threshold)
        return self.decode(outputs) == labels
