"""The terms of MRLNS's equations 8 to 10, as pure functions of the heads' outputs.

M counts modalities and B the batch. For `regression` an output is a value and for `binary` a logit. For
`multiclass` it has one more axis, of class logits, and targets are class numbers.
"""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Task = Literal["regression", "binary", "multiclass"]


def _checked(name: str, array: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = jnp.asarray(array)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}.")
    return array.astype(jnp.result_type(array, float))


def _class_axis(outputs: ArrayLike, task: Task) -> tuple[int, ...]:
    if task not in get_args(Task):
        raise ValueError(f"task must be one of {', '.join(get_args(Task))}, not {task!r}.")
    return jnp.shape(outputs)[-1:] if task == "multiclass" else ()


def _outputs_and_labels(outputs: ArrayLike, targets: ArrayLike, task: Task) -> tuple[Array, Array]:
    """Returns both in the outputs' shape. An unknown class becomes NaN, since jitted code cannot raise."""
    classes, targets = _class_axis(outputs, task), jnp.asarray(targets)
    outputs = _checked("outputs", outputs, targets.shape + classes)
    if task == "multiclass":
        labels = targets[..., None] == jnp.arange(classes[0])
        return outputs, jnp.where(labels.any(axis=-1, keepdims=True), labels, jnp.nan)
    if task == "binary":
        return outputs, jnp.where((targets >= 0) & (targets <= 1), targets, jnp.nan)
    return outputs, targets


def predicted(outputs: Array, task: Task) -> Array:
    """Converts outputs to Ŷ: the value itself, or probabilities."""
    if task == "regression":
        return outputs
    return jax.nn.sigmoid(outputs) if task == "binary" else jax.nn.softmax(outputs)


def _error(predictions: ArrayLike, targets: ArrayLike) -> Array:
    return jnp.abs(_checked("predictions", predictions, jnp.shape(targets)) - jnp.asarray(targets))


def inverse_error_loss(predictions: ArrayLike, targets: ArrayLike, theta: ArrayLike = 0.01) -> Array:
    """1/(θ + |y − ŷ|): L_cf of equations 8 and 9 for probabilities. All arrays have one shape."""
    return 1 / (theta + _error(predictions, targets))


def margin_error_loss(predictions: ArrayLike, targets: ArrayLike, margin: ArrayLike = 4.0) -> Array:
    """max(0, margin − |y − ŷ|): L_cf of equations 8 and 9 for regression. All arrays have one shape."""
    return jax.nn.relu(margin - _error(predictions, targets))


def _closeness(a: Array, b: Array, task: Task, theta: ArrayLike, margin: ArrayLike) -> Array:
    """Returns L_cf between two values of Ŷ."""
    if task == "multiclass":
        return 1 / (theta + 0.5 * _error(a, b).sum(axis=-1))
    return inverse_error_loss(a, b, theta) if task == "binary" else margin_error_loss(a, b, margin)


def prediction_loss(outputs: ArrayLike, targets: ArrayLike, task: Task = "regression") -> Array:
    """L_pred of equations 8 and 9: |y − ŷ|, or the cross-entropy from logits. Shaped like `targets`."""
    outputs, labels = _outputs_and_labels(outputs, targets, task)
    if task == "multiclass":
        return -jnp.sum(labels * jax.nn.log_softmax(outputs), axis=-1)
    return jax.nn.softplus(outputs) - labels * outputs if task == "binary" else _error(outputs, labels)


def counterfactual_loss(
    outputs: ArrayLike,
    targets: ArrayLike,
    task: Task = "regression",
    *,
    theta: ArrayLike = 0.01,
    margin: ArrayLike = 4.0,
) -> Array:
    """L_cf of equations 8 and 9, which grows as `outputs` near the label. Shaped like `targets`.

    Regression uses `margin_error_loss`, and classification `inverse_error_loss` on probabilities. With K
    classes |y − ŷ| is the total variation distance, ½ Σ_k |y_k − ŷ_k|.
    """
    outputs, labels = _outputs_and_labels(outputs, targets, task)
    return _closeness(predicted(outputs, task), labels, task, theta, margin)


def monotonicity_constraint(prediction: ArrayLike, counterfactual: ArrayLike) -> Array:
    """The constraint of equation 8: mean(L_pred)·mean(L_cf), from per-example losses …×B to shape ….

    It multiplies the batch means, since it stands for a product of probabilities.
    """
    counterfactual = _checked("counterfactual", counterfactual, jnp.shape(prediction))
    return jnp.mean(jnp.asarray(prediction), axis=-1) * counterfactual.mean(axis=-1)


def specificity_constraint(
    specific: ArrayLike,
    specific_complement: ArrayLike,
    task: Task = "regression",
    *,
    theta: ArrayLike = 0.01,
    margin: ArrayLike = 4.0,
) -> Array:
    """The constraint of equation 9: L_cf(F_S^m(R_S^m), F_S^m(C_S^n)), averaged over the batch and all n ≠ m.

    Takes M×B and M×M×B outputs (see `mrlns_loss`), and returns M values. With one modality it is zero.
    """
    specific = jnp.asarray(specific)
    if specific.ndim != 2 + len(_class_axis(specific, task)):
        raise ValueError(f"specific must have shape M×B (×K if multiclass), not {specific.shape}.")
    count = len(specific)
    others = predicted(_checked("specific_complement", specific_complement, (count, *specific.shape)), task)
    own = jnp.broadcast_to(predicted(specific, task)[:, None], others.shape)
    closeness = _closeness(others, own, task, theta, margin).mean(axis=-1)
    return closeness.sum(axis=1, where=~jnp.eye(count, dtype=bool)) / max(count - 1, 1)


class MRLNSLoss(NamedTuple):
    """Scalars, each summed over the modalities. Equation 10 adds all three to the task's own loss."""

    prediction: Array
    counterfactual: Array
    constraint: Array


def mrlns_loss(
    targets: ArrayLike,
    invariant: ArrayLike,
    specific: ArrayLike,
    invariant_complement: ArrayLike,
    specific_complement: ArrayLike,
    task: Task = "regression",
    *,
    theta: ArrayLike = 0.01,
    margin: ArrayLike = 4.0,
) -> MRLNSLoss:
    """Equation 10 without its task loss. With batch means, and summed over the modalities m:

    - prediction = L_pred(Y, F_I(R_I)) + L_pred(Y, F_S(R_S))
    - counterfactual = L_cf(Y, F_I(C_I)) + L_cf(Y, F_S(C_S))
    - constraint = L_pred(Y, F_I(R_I))·L_cf(Y, F_I(C_I)) + mean over n ≠ m of L_cf(F_S^m(R_S^m), F_S^m(C_S^n))

    Args:
        targets: Y, of length B.
        invariant: F_I^m(R_I^m), M×B.
        specific: F_S^m(R_S^m), M×B.
        invariant_complement: F_I^m(C_I^m), M×B.
        specific_complement: F_S^m(C_S^n) at [m, n], M×M×B.
        task: `regression`, `binary` or `multiclass`. The last adds a class axis to the four outputs.
        theta: θ of `inverse_error_loss`, for classification.
        margin: That of `margin_error_loss`, for regression. 4 suits labels on −3…3.
    """
    targets, invariant = jnp.asarray(targets), jnp.asarray(invariant)
    if targets.ndim != 1:
        raise ValueError(f"targets must be a vector, not of shape {targets.shape}.")
    count = len(invariant)
    shape = (count, len(targets), *_class_axis(invariant, task))
    labels = jnp.broadcast_to(targets, shape[:2])
    crossed = _checked("specific_complement", specific_complement, (count, *shape))

    def fit(name: str, outputs: ArrayLike) -> Array:
        return prediction_loss(_checked(name, outputs, shape), labels, task)

    def miss(name: str, outputs: ArrayLike) -> Array:
        return counterfactual_loss(_checked(name, outputs, shape), labels, task, theta=theta, margin=margin)

    invariant_fit, specific_fit = fit("invariant", invariant), fit("specific", specific)
    invariant_miss = miss("invariant_complement", invariant_complement)
    specific_miss = miss("specific_complement", jnp.stack([crossed[m, m] for m in range(count)]))
    specificity = specificity_constraint(specific, crossed, task, theta=theta, margin=margin)
    return MRLNSLoss(
        prediction=(invariant_fit + specific_fit).mean(axis=1).sum(),
        counterfactual=(invariant_miss + specific_miss).mean(axis=1).sum(),
        constraint=jnp.sum(monotonicity_constraint(invariant_fit, invariant_miss) + specificity),
    )
