"""The terms of MRLNS's equations 8 to 10, as pure functions of the outputs of the auxiliary heads.

In the shapes, M is the number of modalities, B the batch size and K the number of classes. An output is a
value for the task `regression`, and a logit for `binary`. For `multiclass`, outputs have one more axis of K
logits, and the targets are class numbers.
"""

from typing import Any, Literal, NamedTuple, get_args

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


def shares_of(present: ArrayLike | None, weights: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    """Returns how much each of M×B outputs counts, or None if all count alike."""
    if present is None and weights is None:
        return None
    mask = jnp.ones(shape, bool) if present is None else _checked("present", present, shape) > 0
    return mask * (1.0 if weights is None else _checked("weights", weights, shape[1:]))


def _counted(values: Array, shares: Array | None) -> Array:
    """Puts zeros where the share is zero, so that a NaN there reaches neither a loss nor a gradient."""
    if shares is None:
        return values
    return jnp.where(jnp.expand_dims(shares != 0, range(shares.ndim, values.ndim)), values, 0)


def batch_mean(losses: Array, shares: Array | None) -> Array:
    """Returns the mean over the last axis of the losses times their shares."""
    return (losses if shares is None else shares * losses).mean(axis=-1)


def predicted(outputs: Array, task: Task) -> Array:
    """Converts outputs to Ŷ: the value itself, or probabilities."""
    if task == "regression":
        return outputs
    return jax.nn.sigmoid(outputs) if task == "binary" else jax.nn.softmax(outputs)


def _error(predictions: ArrayLike, targets: ArrayLike) -> Array:
    return jnp.abs(_checked("predictions", predictions, jnp.shape(targets)) - jnp.asarray(targets))


def inverse_error_loss(predictions: ArrayLike, targets: ArrayLike, theta: ArrayLike = 0.01) -> Array:
    """Computes the counterfactual loss for probabilities, which is large where a prediction is right.

    This is L_cf in equations 8 and 9 of the MRLNS paper:

        L_cf = 1 / (θ + |y − ŷ|)

    Args:
        predictions: The predicted probabilities ŷ, of any shape.
        targets: The labels y, of the same shape.
        theta: The constant θ, which keeps the loss at or below 1/θ.

    Returns:
        One loss for each example, in the shape of `targets`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import inverse_error_loss
        >>> inverse_error_loss(jnp.array([1.0, 0.25]), jnp.array([1.0, 1.0]), theta=0.25).tolist()
        [4.0, 1.0]
    """
    return 1 / (theta + _error(predictions, targets))


def margin_error_loss(predictions: ArrayLike, targets: ArrayLike, margin: ArrayLike = 4.0) -> Array:
    """Computes the counterfactual loss for regression, which is large where a prediction is right.

    This is L_cf in equations 8 and 9 of the MRLNS paper:

        L_cf = max(0, margin − |y − ŷ|)

    Args:
        predictions: The predicted values ŷ, of any shape.
        targets: The labels y, of the same shape.
        margin: The error beyond which the loss is zero. The default suits labels from −3 to 3.

    Returns:
        One loss for each example, in the shape of `targets`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import margin_error_loss
        >>> margin_error_loss(jnp.array([2.0, -3.0]), jnp.array([3.0, 3.0])).tolist()
        [3.0, 0.0]
    """
    return jax.nn.relu(margin - _error(predictions, targets))


def _closeness(a: Array, b: Array, task: Task, theta: ArrayLike, margin: ArrayLike) -> Array:
    """Returns L_cf between two predictions, or between a prediction and a label."""
    if task == "multiclass":
        return 1 / (theta + 0.5 * _error(a, b).sum(axis=-1))
    return inverse_error_loss(a, b, theta) if task == "binary" else margin_error_loss(a, b, margin)


def prediction_loss(outputs: ArrayLike, targets: ArrayLike, task: Task = "regression") -> Array:
    """Computes the ordinary supervised loss, which is L_pred in equations 8 and 9 of the MRLNS paper.

        L_pred = |y − ŷ|       for regression
        L_pred = −ln p(y)      for classification (the cross-entropy, computed from logits)

    Args:
        outputs: Values or logits in the shape of `targets`. For `multiclass`, add a last axis of K logits.
        targets: The labels. A label that is not a valid class makes its loss NaN.
        task: `regression`, `binary` or `multiclass`.

    Returns:
        One loss for each example, in the shape of `targets`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import prediction_loss
        >>> prediction_loss(jnp.array([1.0, 4.0]), jnp.array([1.5, 2.0])).tolist()
        [0.5, 2.0]
        >>> print(f"{prediction_loss(jnp.zeros(2), 0, task='multiclass'):.3f}")  # ln 2
        0.693
    """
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
    """Computes the loss that pushes an output away from the label: L_cf in equations 8 and 9.

        L_cf = max(0, margin − |y − ŷ|)        for regression
        L_cf = 1 / (θ + |y − ŷ|)               for two classes, where ŷ is a probability
        L_cf = 1 / (θ + ½ Σ_k |y_k − ŷ_k|)     for K classes (the total variation distance)

    Args:
        outputs: Values or logits in the shape of `targets`. For `multiclass`, add a last axis of K logits.
        targets: The labels. A label that is not a valid class makes its loss NaN.
        task: `regression`, `binary` or `multiclass`.
        theta: The constant θ, which is used for classification.
        margin: The margin, which is used for regression.

    Returns:
        One loss for each example, in the shape of `targets`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import counterfactual_loss
        >>> counterfactual_loss(jnp.zeros(2), jnp.array([0, 1]), task="binary", theta=0.5).tolist()
        [1.0, 1.0]
    """
    outputs, labels = _outputs_and_labels(outputs, targets, task)
    return _closeness(predicted(outputs, task), labels, task, theta, margin)


def monotonicity_constraint(
    prediction: ArrayLike, counterfactual: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """Computes the monotonicity constraint of equation 8 of the MRLNS paper.

        constraint = mean(L_pred) · mean(L_cf)

    The batch means are multiplied, not the examples, since the term stands for a product of probabilities.
    With weights w it is mean(w·L_pred) · mean(w·L_cf) / mean(w), which is proportional to their scale.

    Args:
        prediction: The `prediction_loss` of each example. The last axis is the batch.
        counterfactual: The `counterfactual_loss` of each example, in the same shape.
        weights: How much each example counts, in the same shape. One of weight 0 is ignored, even if NaN.

    Returns:
        The constraint, in the shape of the inputs without their last axis.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import monotonicity_constraint
        >>> float(monotonicity_constraint(jnp.array([1.0, 3.0]), jnp.array([4.0, 0.0])))
        4.0
    """
    counterfactual = _checked("counterfactual", counterfactual, jnp.shape(prediction))
    shares = None if weights is None else _checked("weights", weights, counterfactual.shape)
    fit, miss = (batch_mean(_counted(x, shares), shares) for x in (jnp.asarray(prediction), counterfactual))
    if shares is None:
        return fit * miss
    return fit * miss / jnp.where(shares.any(axis=-1), shares.mean(axis=-1), 1)


def specificity_constraint(
    specific: ArrayLike,
    specific_complement: ArrayLike,
    task: Task = "regression",
    *,
    theta: ArrayLike = 0.01,
    margin: ArrayLike = 4.0,
    present: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Computes the specificity constraint of equation 9 of the MRLNS paper.

    It asks the head of modality m to give different outputs for its own specific code R_S^m and for the
    complement C_S^n of another modality. It is averaged over the batch and over all n ≠ m:

        constraint_m = mean L_cf(F_S^m(R_S^m), F_S^m(C_S^n))

    Args:
        specific: The outputs F_S^m(R_S^m), of shape M×B, for M modalities and a batch of B.
        specific_complement: The outputs F_S^m(C_S^n) at index [m, n], of shape M×M×B.
        task: `regression`, `binary` or `multiclass`. The last adds an axis of K logits to both arrays.
        theta: The constant θ of `inverse_error_loss`, which is used for classification.
        margin: The margin of `margin_error_loss`, which is used for regression.
        present: M×B, true where a row has a modality. A row counts for [m, n] if it has both.
        weights: The weight of each of the B rows. They are not normalised.

    Returns:
        One value for each modality. With a single modality, the value is zero.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import specificity_constraint
        >>> specificity_constraint(jnp.array([[1.0], [3.0]]), jnp.zeros((2, 2, 1))).tolist()
        [3.0, 1.0]
    """
    specific = jnp.asarray(specific)
    if specific.ndim != 2 + len(_class_axis(specific, task)):
        raise ValueError(f"specific must have shape M×B (×K if multiclass), not {specific.shape}.")
    count = len(specific)
    shares = shares_of(present, weights, specific.shape[:2])
    both = None if shares is None else shares[:, None] * (shares != 0)
    crossed = _checked("specific_complement", specific_complement, (count, *specific.shape))
    others = predicted(_counted(crossed, both), task)
    own = jnp.broadcast_to(predicted(_counted(specific, shares), task)[:, None], others.shape)
    closeness = batch_mean(_closeness(others, own, task, theta, margin), both)
    return closeness.sum(axis=1, where=~jnp.eye(count, dtype=bool)) / max(count - 1, 1)


class MRLNSLoss(NamedTuple):
    """The three terms that `mrlns_loss` returns. Equation 10 adds all of them to the task's own loss.

    Attributes:
        prediction: How badly the heads predict the label from the codes, summed over the modalities.
        counterfactual: How well they predict it from the complements, summed over the modalities.
        constraint: The monotonicity and specificity constraints, summed over the modalities.
    """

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
    present: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> MRLNSLoss:
    """Computes the terms that MRLNS adds to a model's own loss: equation 10 without the task loss.

    Each of the M modalities has an invariant code R_I and a specific code R_S, and a second encoder makes
    their complements C_I and C_S. The auxiliary heads F_I and F_S predict the label Y from them. Each term
    is averaged over the batch of B examples, and summed over the modalities m:

        prediction     = L_pred(Y, F_I(R_I)) + L_pred(Y, F_S(R_S))
        counterfactual = L_cf(Y, F_I(C_I)) + L_cf(Y, F_S(C_S))
        constraint     = L_pred(Y, F_I(R_I)) · L_cf(Y, F_I(C_I))
                         + mean over n ≠ m of L_cf(F_S^m(R_S^m), F_S^m(C_S^n))

    Args:
        targets: The labels Y, of length B.
        invariant: The outputs F_I^m(R_I^m), of shape M×B.
        specific: The outputs F_S^m(R_S^m), of shape M×B.
        invariant_complement: The outputs F_I^m(C_I^m), of shape M×B.
        specific_complement: The outputs F_S^m(C_S^n) at index [m, n], of shape M×M×B.
        task: `regression`, `binary` or `multiclass`. The last adds an axis of K logits to the four outputs.
        theta: The constant θ of `inverse_error_loss`, which is used for classification.
        margin: The margin of `margin_error_loss`, for regression. The default is the paper's, for labels from
            −3 to 3. For others, give two thirds of their range, as `mrlns_objective` does.
        present: M×B, true where a row has a modality. Other outputs count as a loss of zero, even if NaN.
        weights: The weight of each of the B rows. They are not normalised, so they should average about 1.

    Returns:
        The three terms, each a scalar.

    Raises:
        ValueError: If the shapes do not match. Nothing is broadcast.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import mrlns_loss
        >>> targets, zeros = jnp.array([1.0, -1.0]), jnp.zeros((2, 2))
        >>> terms = mrlns_loss(targets, zeros, zeros, zeros, jnp.zeros((2, 2, 2)))
        >>> float(terms.prediction), float(terms.counterfactual), float(terms.constraint)
        (4.0, 12.0, 14.0)
    """
    targets, invariant = jnp.asarray(targets), jnp.asarray(invariant)
    if targets.ndim != 1:
        raise ValueError(f"targets must be a vector, not of shape {targets.shape}.")
    count = len(invariant)
    shape = (count, len(targets), *_class_axis(invariant, task))
    shares = shares_of(present, weights, shape[:2])
    labels = _counted(jnp.broadcast_to(targets, shape[:2]), shares)
    crossed = _checked("specific_complement", specific_complement, (count, *shape))
    options: dict[str, Any] = {"theta": theta, "margin": margin}

    def fit(name: str, outputs: ArrayLike) -> Array:
        return prediction_loss(_counted(_checked(name, outputs, shape), shares), labels, task)

    def miss(name: str, outputs: ArrayLike) -> Array:
        return counterfactual_loss(_counted(_checked(name, outputs, shape), shares), labels, task, **options)

    invariant_fit, specific_fit = fit("invariant", invariant), fit("specific", specific)
    invariant_miss = miss("invariant_complement", invariant_complement)
    specific_miss = miss("specific_complement", jnp.stack([crossed[m, m] for m in range(count)]))
    specificity = specificity_constraint(specific, crossed, task, present=present, weights=weights, **options)
    return MRLNSLoss(
        prediction=batch_mean(invariant_fit + specific_fit, shares).sum(),
        counterfactual=batch_mean(invariant_miss + specific_miss, shares).sum(),
        constraint=jnp.sum(
            monotonicity_constraint(invariant_fit, invariant_miss, weights=shares) + specificity
        ),
    )
