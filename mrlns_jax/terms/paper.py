"""The three terms that MRLNS's equation 10 adds to the task's loss. `mrlns_loss` gives their formulas."""

from typing import Annotated, Any

from jax import Array

from mrlns_jax.losses import batch_mean, counterfactual_loss, mrlns_loss, prediction_loss, shares_of
from mrlns_jax.terms.base import Term


class PredictionTerm(Term):
    name, reads = "prediction", ("invariant", "specific")
    prediction_weight: Annotated[float, "The weight of the auxiliary heads' loss."] = 1.0

    def __call__(self, labels: Array, present: Any = None, weights: Any = None, **heads: Array) -> Array:
        errors = [prediction_loss(heads[name], labels, self.target.task) for name in self.reads]
        return batch_mean(errors[0] + errors[1], shares_of(present, weights, labels.shape)).sum()


class _UsesCounterfactualLoss(Term):
    theta: Annotated[float, "The θ of the counterfactual loss for classes.", "(0, inf)"] = 0.01
    margin_share: Annotated[
        float, "The counterfactual margin for regression, as a share of the training labels' range."
    ] = 2 / 3

    def settings(self) -> dict[str, Any]:
        unused = "theta" if self.target.task == "regression" else "margin_share"
        return {name: value for name, value in super().settings().items() if name != unused}

    @property
    def options(self) -> dict[str, Any]:
        return {"task": self.target.task, "theta": self.theta, "margin": self.margin_share * self.target.span}


class CounterfactualTerm(_UsesCounterfactualLoss):
    name, reads = "counterfactual", ("invariant_complement", "specific_complement")
    counterfactual_weight: Annotated[float, "The weight of the complements' loss."] = 1.0

    def __call__(self, labels: Array, present: Any = None, weights: Any = None, **heads: Array) -> Array:
        errors = [counterfactual_loss(heads[name], labels, **self.options) for name in self.reads]
        return batch_mean(errors[0] + errors[1], shares_of(present, weights, labels.shape)).sum()


class ConstraintTerm(_UsesCounterfactualLoss):
    name, reads = "constraint", ("invariant", "specific", "invariant_complement", "crossed")
    constraint_weight: Annotated[float, "The weight of the two constraints."] = 1.0

    def __call__(self, labels: Array, present: Any = None, weights: Any = None, **heads: Array) -> Array:
        outputs: Any = [heads[name] for name in self.reads]
        return mrlns_loss(labels[0], *outputs, **self.options, present=present, weights=weights).constraint
