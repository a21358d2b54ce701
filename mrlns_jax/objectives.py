"""MRLNS and the networks of `mrlns_plus`, as pure functions around a user's own encoders."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import ArrayLike

from fit_jax.model import Tree, Weights
from fit_jax.nn.passes import in_mode, own_module
from fit_jax.settings import check_settings, with_tuples
from mrlns_jax.backbones.base import Backbone, Codes
from mrlns_jax.backbones.mlp import Encoded
from mrlns_jax.experts.network import NetworkExpert
from mrlns_jax.losses import Task
from mrlns_jax.methods import METHODS, network, setting_owners
from mrlns_jax.plus.network import FoldModel, FoldNetwork
from mrlns_jax.target import Target
from mrlns_jax.training.model import averaged, exported
from sweep_jax import Method
from sweep_jax.config import check_value

_BATCH_KEYS = {"inputs", "labels", "present", "weights"}


class MRLNSObjective(NamedTuple):
    """A multimodal method as pure functions. `Sweep` takes it wherever it takes a `Method`.

    A batch is a dictionary. `inputs` lists the M modalities, each an array with B rows or `Frames`, and
    `labels` has B entries. It may also have `present`, a B×M mask, and `weights`, B numbers that average
    about 1. An input that is not present may hold anything, including NaN.

    Attributes:
        init: `(key, batch) -> (params, state)`. `state` holds whatever gradients do not update.
        loss: `(params, state, batch, key, step) -> (loss, (terms, state))`, with `step` counted from 0.
        optimizer: The Optax transformation that the estimator uses.
        validate: `(params, state, batch) -> errors`, with one error for each row, for early stopping.
        predict: `(params, state, inputs, present=None) -> outputs`. They are B values in the labels' units,
            B logits for `binary`, or B×K logits for `multiclass`.
        encode: `(params, state, inputs, present=None) -> codes`.
        export: `(params, state) -> (params, state)`, with only what `predict` and `encode` read.
    """

    init: Callable[[Array, Tree], Weights]
    loss: Callable[..., tuple[Array, tuple[dict[str, Array], Tree]]]
    optimizer: optax.GradientTransformation
    validate: Callable[[Tree, Tree, Tree], Array]
    predict: Callable[..., Array]
    encode: Callable[..., Any]
    export: Callable[[Tree, Tree], Weights]


class _WithHead(Encoded):
    """The user's head predicts from the concatenated codes, in place of our MLP."""

    def __init__(self, config: Mapping[str, Any], encoders: Sequence[Any], head: nn.Module) -> None:
        super().__init__(config, encoders)
        self._head = head

    def predict(self, codes: Codes, outputs: int, training: bool) -> Array:
        features = jnp.hstack([*codes.invariant, *codes.specific])
        found = in_mode(self._head.copy(name="head"), features, training)
        if found.shape != (len(features), outputs):
            raise ValueError(f"head must return the shape {(len(features), outputs)}, not {found.shape}.")
        return found


def _target(labels: ArrayLike, task: Task) -> Target:
    if task not in get_args(Task):
        raise ValueError(f"task must be one of {', '.join(get_args(Task))}, not {task!r}.")
    values = np.asarray(labels)
    if (
        values.ndim != 1
        or not len(values)
        or values.dtype.kind not in "biuf"
        or not np.isfinite(values).all()
    ):
        raise ValueError("labels must be a vector of finite numbers: the labels of the training rows.")
    if task == "regression":
        return Target.of_values(values.astype(float))
    if values.min() < 0 or (values % 1).any() or (task == "binary" and values.max() > 1):
        raise ValueError(
            f"For {task}, labels must be {'0 or 1' if task == 'binary' else 'class numbers from 0'}."
        )
    return Target(task, int(values.max()) + 1 if task == "multiclass" else 0)


def _encoders(encoders: Sequence[Any]) -> tuple[nn.Module | None, ...]:
    if not isinstance(encoders, Sequence) or not encoders:
        raise TypeError("encoders must be a list with a module, or None, for each modality.")
    return tuple(None if each is None else own_module("Each encoder", each) for each in encoders)


def _masked(inputs: Sequence[Any], present: Any, count: int | None) -> list[Any]:
    """Checks the shapes, and puts zeros in place of the inputs that are not present."""
    if not isinstance(inputs, Sequence) or len(inputs) != (count or len(inputs)):
        raise ValueError(
            f"inputs must be a list of {count or 'the'} modalities, in the order of the encoders."
        )
    if present is None:
        return list(inputs)
    if jnp.shape(present) != (shape := (len(jax.tree.leaves(inputs)[0]), len(inputs))):
        raise ValueError(f"present must have shape {shape}, rows by modalities, not {jnp.shape(present)}.")

    def zeroed(modality: Any, has: Array) -> Any:
        return jax.tree.map(lambda x: jnp.where(jnp.expand_dims(has, range(1, x.ndim)), x, 0), modality)

    return list(map(zeroed, inputs, jnp.asarray(present).T > 0))


def _objective(
    method: Method,
    target: Target,
    count: int | None,
    as_batch: Callable[..., Tree],
    predict: Callable[[Weights, list[Any], Any], Array],
    encode: Callable[[Weights, list[Any], Any], Any],
    export: Callable[[Tree, Tree], Weights],
) -> MRLNSObjective:
    """Gives an estimator's functions the public form of a batch, and labels in the user's units.

    `as_batch` makes the method's own batch from the entries of a public one.
    """

    def converted(batch: Tree) -> Tree:
        if not isinstance(batch, Mapping) or not {"inputs", "labels"} <= batch.keys() <= _BATCH_KEYS:
            raise ValueError(
                "A batch must be a dictionary of inputs, labels, and perhaps present and weights."
            )
        labels, present, weights = jnp.asarray(batch["labels"]), batch.get("present"), batch.get("weights")
        inputs = _masked(batch["inputs"], present, count)
        for name in batch.keys() & {"labels", "weights"}:
            if jnp.shape(batch[name]) != (shape := (len(jax.tree.leaves(inputs)[0]),)):
                raise ValueError(f"{name} must have shape {shape}, not {jnp.shape(batch[name])}.")
        labels = (labels - target.mean) / target.scale if target.task == "regression" else labels
        return as_batch(inputs, labels, present, weights)

    def validate(params: Tree, state: Tree, batch: Tree) -> Array:
        assert method.validate is not None
        return method.validate(params, state, converted(batch))

    def outputs(params: Tree, state: Tree, inputs: Sequence[Any], present: Any = None) -> Array:
        found = predict(export(params, state), _masked(inputs, present, count), present)
        return found * target.scale + target.mean if target.task == "regression" else found

    def codes(params: Tree, state: Tree, inputs: Sequence[Any], present: Any = None) -> Any:
        return encode(export(params, state), _masked(inputs, present, count), present)

    return MRLNSObjective(
        lambda key, batch: method.init(key, converted(batch)),
        lambda params, state, batch, key, step: method.loss(params, state, converted(batch), key, step),
        method.optimizer,
        validate,
        outputs,
        codes,
        export,
    )


def mrlns_objective(
    encoders: Sequence[Any] | Backbone,
    labels: ArrayLike,
    task: Task,
    *,
    head: Any = None,
    method: str = "mrlns",
    **settings: Any,
) -> MRLNSObjective:
    """Adds the paper's MRLNS, or one of its ablations, to encoders of your own.

    Small MLPs split each encoder's features into an invariant and a specific code, and a head predicts from
    all codes. Training adds a second copy of the encoders for the complements, the auxiliary heads, and the
    terms of `mrlns_loss`. Values are standardised, and the margin is two thirds of their range. A modality
    that is not present is read as zeros, and adds nothing to those terms.

    Args:
        encoders: For each modality, a Flax Linen or NNX module from a batch to its features, or None to read
            it as it is. Or else a `Backbone`, which makes the codes and predicts from them itself.
        labels: The labels of the training rows. They set the number of classes, or the scale of the values.
        task: `regression`, `binary` or `multiclass`.
        head: A module from the B×(2·M·`code_width`) codes to B×K outputs, where K is 1 unless the task is
            `multiclass`. The default is an MLP.
        method: `mrlns`, or an ablation: `pns` lacks the constraints, `aux` also lacks the complements, and
            `net` has only the task's loss.
        **settings: Any of the estimator's settings for the networks, the terms and the optimiser, such as
            `code_width`, `constraint_weight` and `learning_rate`. A float may be traced.

    Returns:
        The pure functions. Their `encode` returns `Codes`.

    Examples:
        >>> import flax.linen as nn
        >>> import jax
        >>> from mrlns_jax import mrlns_objective, synthetic_data
        >>> inputs, labels, _ = synthetic_data(8, s=0.3)
        >>> objective = mrlns_objective([nn.Dense(4), nn.Dense(4)], labels, "binary")
        >>> weights = jax.eval_shape(objective.init, jax.random.key(0), {"inputs": inputs, "labels": labels})
        >>> sorted(objective.export(*weights)[0])
        ['extractor', 'predictor']
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    target, settings, count = _target(labels, task), with_tuples(settings), None
    if isinstance(encoders, Backbone):
        if head is not None:
            raise ValueError("A Backbone has its own `predict`, so it takes no head.")
        backbone = encoders
    else:
        count = len(own := _encoders(encoders))
        backbone = Encoded({}, own) if head is None else _WithHead({}, own, own_module("head", head))
    model = network(method, settings, target, backbone)
    used = model.settings().keys() - {"precision", "accumulate"}  # Those two are the training loop's.
    check_settings(settings, [*setting_owners(method), type(backbone)], used)

    def as_batch(inputs: list[Any], labels: Array, present: Any, weights: Any) -> Tree:
        return {"inputs": inputs, "label": labels, "present": present, "weights": weights}

    return _objective(
        model.method(),
        target,
        count,
        as_batch,
        lambda weights, inputs, _: model.predict(weights, inputs),
        lambda weights, inputs, _: model.codes(weights, inputs),
        lambda params, state: exported(averaged(params, state)),
    )


def mrlns_plus_objective(
    encoders: Sequence[Any], labels: ArrayLike, task: Task, *, steps: Any, head: Any = None, **settings: Any
) -> MRLNSObjective:
    """Trains encoders of your own as `mrlns_plus` trains its networks.

    Each modality has a head of its own, and a joint head reads those that are present. Training hides
    modalities from the joint head at random, and minimises `mrlns_plus_loss` by AdamW with a cosine decay.
    Predictions use a running average of the weights. This is one network: the estimator also averages over
    folds, and fuses the result with its other experts.

    Args:
        encoders: For each modality, a Flax Linen or NNX module from a batch to its features, or None to read
            it as it is.
        labels: The labels of the training rows. They set the number of classes, or the scale of the values.
            Their number sets the defaults of the settings.
        task: `regression`, `binary` or `multiclass`.
        steps: The number of training steps, over which the learning rate falls to zero.
        head: A module from the B×`plus_width` mixed features to B×K outputs, where K is 1 unless the task is
            `multiclass`. The default is an MLP.
        **settings: `learning_rate` and `weight_decay`, which may be traced; `plus_width`; `plus_dropout`, the
            share of input values that is dropped; and your `batch_size`, which sets the default rate.

    Returns:
        The pure functions. Their `encode` returns an M×B×d array, with a code for each modality.

    Examples:
        >>> import flax.linen as nn
        >>> import jax
        >>> from mrlns_jax import mrlns_plus_objective, synthetic_data
        >>> inputs, labels, _ = synthetic_data(8, s=0.3)
        >>> objective = mrlns_plus_objective([nn.Dense(4), None], labels, "binary", steps=100)
        >>> weights = jax.eval_shape(objective.init, jax.random.key(0), {"inputs": inputs, "labels": labels})
        >>> jax.eval_shape(objective.predict, *weights, inputs).shape
        (8,)
    """
    target, own, expert = _target(labels, task), _encoders(encoders), NetworkExpert(settings)
    check_settings(settings, [NetworkExpert], expert.settings().keys() - {"epochs"})
    if not isinstance(steps, Array):
        check_value("steps", steps, int, "[1, inf)")
    rows, head = len(np.asarray(labels)), None if head is None else own_module("head", head)
    model = FoldModel(FoldNetwork(*expert.widths(rows, len(own)), target.classes or 1, own, head), task)

    def dropout(columns: int) -> Any:
        rate = expert.dropout(rows, columns)
        return rate if isinstance(rate, Array) or rate else None

    def has(inputs: list[Any], present: Any) -> Array:
        shape = len(jax.tree.leaves(inputs)[0]), len(inputs)
        return jnp.ones(shape, bool) if present is None else jnp.asarray(present) > 0

    def as_batch(inputs: list[Any], labels: Array, present: Any, weights: Any) -> Tree:
        weights = jnp.ones(len(labels), jnp.float32) if weights is None else weights
        return {"xs": inputs, "labels": labels, "present": has(inputs, present), "weights": weights}

    return _objective(
        model.method(dropout, steps=steps, **expert.rates(rows)),
        target,
        len(own),
        as_batch,
        lambda weights, inputs, present: model.apply(weights, inputs, has(inputs, present))[0].joint,
        lambda weights, inputs, present: model.apply(weights, inputs, has(inputs, present))[0].codes,
        averaged,
    )
