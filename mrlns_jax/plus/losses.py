"""The training loss of `mrlns_plus`'s networks, as a pure function of the heads' outputs."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mrlns_jax.losses import Task, _checked, _class_axis, prediction_loss


class MRLNSPlusLoss(NamedTuple):
    """Two scalars, whose sum is the training loss."""

    joint: Array
    sufficiency: Array


def mrlns_plus_loss(
    targets: ArrayLike,
    joint: ArrayLike,
    own: ArrayLike,
    task: Task = "regression",
    *,
    present: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> MRLNSPlusLoss:
    """Asks the joint head, and each modality's own head, to predict the label.

    With ℓ the cross-entropy from logits, or the squared error for regression, and means over the batch:

    - joint = mean_i w_i · [row i has a modality] · ℓ(y_i, joint_i)
    - sufficiency = Σ_m mean_i w_i · present_mi · ℓ(y_i, own_mi)

    Args:
        targets: The labels y, of length B.
        joint: The joint head's outputs, of length B.
        own: The outputs of each modality's own head, M×B.
        task: `regression`, `binary` or `multiclass`. The last adds a class axis to both outputs.
        present: M×B, true where a row has a modality; by default everywhere. Other outputs are ignored.
        weights: The sample weights w, of length B; by default 1. They are not normalised.

    Raises:
        ValueError: If the shapes do not match. Nothing is broadcast.

    Examples:
        >>> targets, joint = jnp.array([1.0, 2.0]), jnp.array([1.0, 4.0])
        >>> terms = mrlns_plus_loss(targets, joint, jnp.array([[0.0, 2.0], [1.0, 5.0]]))
        >>> float(terms.joint), float(terms.sufficiency)
        (2.0, 5.0)
    """
    targets, joint, own = jnp.asarray(targets), jnp.asarray(joint), jnp.asarray(own)
    if targets.ndim != 1:
        raise ValueError(f"targets must be a vector, not of shape {targets.shape}.")
    classes, shape = _class_axis(joint, task), (*jnp.shape(own)[:1], len(targets))
    joint, own = _checked("joint", joint, targets.shape + classes), _checked("own", own, shape + classes)
    mask = jnp.ones(shape, bool) if present is None else _checked("present", present, shape) > 0
    scale = 1.0 if weights is None else _checked("weights", weights, targets.shape)

    def mean_loss(outputs: Array, counted: Array) -> Array:
        outputs = jnp.where(counted[..., None] if classes else counted, outputs, 0)
        losses = prediction_loss(outputs, jnp.broadcast_to(targets, counted.shape), task)
        return jnp.sum(scale * counted * (losses**2 if task == "regression" else losses)) / len(targets)

    return MRLNSPlusLoss(joint=mean_loss(joint, mask.any(axis=0)), sufficiency=mean_loss(own, mask))
