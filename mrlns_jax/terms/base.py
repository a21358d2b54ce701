"""What the library asks of a loss term."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from jax import Array

from fit_jax.settings import Configurable
from mrlns_jax.target import Target


class Term(Configurable, ABC):
    """A pure function of the heads' outputs and the labels. It declares the setting `<name>_weight`.

    Attributes:
        name: Its name in the history.
        reads: The outputs that it gets as keywords; only their networks are built. `invariant`, `specific`,
            `invariant_complement` and `specific_complement` are M×B, and `crossed` is M×M×B, with
            F_S^m(C_S^n) at [m, n]. For `multiclass`, each has a last axis of logits.
    """

    name: str
    reads: tuple[str, ...]

    def __init__(self, config: Mapping[str, Any], target: Target) -> None:
        super().__init__(config)
        self.target = target

    @abstractmethod
    def __call__(self, labels: Array, **heads: Array) -> Array:
        """Returns the unweighted scalar. `labels` is M×B: the batch's labels, once for each modality.

        If a batch of `mrlns_objective` has `present` or `weights`, they come as further keywords, in the form
        that `mrlns_loss` takes.
        """
