"""Trains and applies a backbone with its terms, or a baseline."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from fit_jax.frames import Modality, as_frames, pooled
from fit_jax.model import LearningRate, WeightDecay, Weights
from fit_jax.nn.functions import drop, moving_average
from fit_jax.nn.passes import Pass
from fit_jax.settings import Configurable
from mrlns_jax.backbones.base import Backbone, Codes, Forward, Prediction, task_outputs
from mrlns_jax.baselines.base import Baseline, BatchRows
from mrlns_jax.losses import prediction_loss
from mrlns_jax.target import Target
from mrlns_jax.terms.base import Term
from sweep_jax import Method
from sweep_jax.config import PrecisionSetting
from sweep_jax.runs import Tree

Inputs = Sequence[Modality]

_PARTS = ("extractor", "predictor", "invariant_heads", "specific_heads", "complement", "objective", "text")
_INFERENCE = ("text", "extractor", "predictor")
# The kind of head behind each output that a term may read.
_HEADS = dict.fromkeys(["invariant", "invariant_complement"], "invariant")
_HEADS |= dict.fromkeys(["specific", "specific_complement", "crossed"], "specific")


def exported(weights: Weights) -> Weights:
    """Keeps what inference reads: no complement, no auxiliary head, and nothing that only a loss needs."""
    params, state = ({part: tree[part] for part in _INFERENCE if part in tree} for tree in weights)
    return params, state


def averaged(params: Tree, state: Tree) -> Weights:
    """Returns the running average of the trained weights if one was kept, and otherwise those weights."""
    if "average" not in state:
        return params, state
    leaves, structure = jax.tree.flatten(params)
    ends = itertools.accumulate(leaf.size for leaf in leaves)
    means = [
        state["average"][end - x.size : end].reshape(x.shape) for x, end in zip(leaves, ends, strict=True)
    ]
    return jax.tree.unflatten(structure, means), {part: state[part] for part in state if part != "average"}


def _as_prediction(outputs: Array | Prediction) -> Prediction:
    return outputs if isinstance(outputs, Prediction) else Prediction(outputs)


def _task_terms(loss: Array | Mapping[str, Array]) -> dict[str, Array]:
    if not isinstance(loss, Mapping):
        return {"task": loss}
    return {f"task_{name}": x for name, x in loss.items()} | {"task": jnp.stack([*loss.values()]).sum()}


def _joined(batches: Sequence[Inputs]) -> Inputs:
    """Concatenates the rows of several batches, modality by modality."""
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *map(list, batches))


def _with_rate_factors(optimizer: Any, factor: Callable[[str, str], Any]) -> optax.GradientTransformation:
    """Scales Adam's updates by a `factor` of each layer's part and name, which gives it its own rate."""

    def scaled(path: Any, update: Array) -> Array:
        return factor(path[0].key, path[1].key) * update

    return optax.chain(optimizer, optax.stateless(lambda tree, _: jax.tree.map_with_path(scaled, tree)))


class Network(Configurable):
    """A trainable model. A batch is `{"inputs": M modalities, "label": B}`.

    A backbone's loss also reads any `present` (B×M) and `weights` (B). The estimators draw rows by their
    weights instead, and give only a `validation_weight`. For a model that `needs_rows`, a batch also has each
    `row`'s number in the data.

    `model` is a baseline, or in `Attached` a backbone. A `text_encoder` reads the first input, and learns.
    """

    input_dropout: Annotated[float, "The share of input features dropped in training.", "[0, 1)"] = 0.0
    learning_rate: LearningRate = None
    bert_learning_rate: Annotated[
        float | None, "The rate of a fine-tuned BERT. 'auto' is the model's own rate.", "(0, inf)"
    ] = None
    weight_decay: WeightDecay = None
    accumulate: Annotated[int | None, "The batches summed for one update. 'auto' is each model's own."] = None
    average: Annotated[int, "Scores and keeps the weights' running average over about this many steps."] = 1
    precision: PrecisionSetting = "float32"
    task_weight: Annotated[float, "The weight of the model's own loss."] = 1.0

    has_codes = False
    _terms: Sequence[Term] = ()

    def __init__(self, config: Mapping[str, Any], target: Target, model: Any, text_encoder: Any) -> None:
        super().__init__(config)
        self.model, self.target, self._text_encoder = model, target, text_encoder
        self.needs_three, self.needs_alignment = model.needs_three, getattr(model, "needs_alignment", False)
        self.needs_rows = getattr(model, "needs_rows", False)
        self._outputs = target.classes or 1
        names = ("learning_rate", "weight_decay", "accumulate")
        given = {name: config[name] for name in names if config.get(name) is not None}
        self.recipe = dataclasses.replace(config.get("recipe") or model.recipe, **given)

    def settings(self) -> dict[str, Any]:
        parts = [type(part).settings(part) for part in (self.model, *self._terms)]
        settings = super().settings() | {name: value for part in parts for name, value in part.items()}
        if not self._text_encoder:
            del settings["bert_learning_rate"]
        return settings

    def init(self, key: Array, batch: Tree, *, rows: int = 0) -> Weights:
        run = Pass(_PARTS, None, key)
        self._batch_terms(run, self._encode(run, batch["inputs"]), batch, rows)
        return run.params, run.state | ({"average": ravel_pytree(run.params)[0]} if self.average > 1 else {})

    def encode(self, weights: Weights, inputs: Inputs) -> Inputs:
        """Applies the text encoder, if there is one. The methods below take the result as their inputs."""
        return self._encode(Pass(_PARTS, weights), inputs)

    def predict(self, weights: Weights, inputs: Inputs) -> Array:
        """Returns values or logits. It reads only `exported` weights."""
        run = Pass(_PARTS, weights)
        return task_outputs(self._predict(run, self._extract(run, inputs)).outputs, self.target.task)

    def codes(self, weights: Weights, inputs: Inputs, part: str = "extractor") -> Codes:
        """Returns R_I and R_S, or C_I and C_S from the part `complement`. It needs `has_codes`."""
        return self._extract(Pass(_PARTS, weights), inputs, part)

    def head_outputs(self, weights: Weights, codes: Codes) -> Array:
        """Applies F_I and F_S of each modality to its codes or its complements, and returns 2×M×B."""
        run = Pass(_PARTS, weights)
        outputs = [self._heads(run, k, [getattr(codes, k)]).outputs for k in ("invariant", "specific")]
        return task_outputs(jnp.stack(outputs), self.target.task)

    def terms(self, weights: Weights, inputs: Inputs, labels: Array, key: Array) -> dict[str, Array]:
        """Returns the method's terms, unweighted, and the parts of `task` if the model names them."""
        return self._all_terms(Pass(_PARTS, weights, key), inputs, {"label": labels})

    def method(self, *, rows: int = 0) -> Method:
        """Returns the model as `sweep_jax` trains it. Validation scores the main predictor alone.

        A model that `needs_rows` keeps state for that many `rows`. With none, its plain `loss` trains it.
        """

        def loss(params: Tree, state: Tree, batch: Tree, key: Array, step: Array) -> tuple[Array, Tree]:
            # `_drop` gives each modality one part of the key. This is the next.
            run = Pass(_PARTS, (params, state), jax.random.fold_in(key, len(batch["inputs"])))
            terms = self._batch_terms(run, self._drop(key, self._encode(run, batch["inputs"])), batch, rows)
            weighted = [getattr(term, f"{term.name}_weight") * terms[term.name] for term in self._terms]
            if "average" in state:  # Early on its memory is short, so that the initial weights fade.
                flat = ravel_pytree(params)[0]
                run.state["average"] = moving_average(state["average"], flat, step, self.average, warmup=8)
            return jnp.stack([self.task_weight * terms["task"], *weighted]).sum(), (terms, run.state)

        def validate(params: Tree, state: Tree, batch: Tree) -> Array:
            weights = averaged(params, state)
            outputs = self.predict(weights, self.encode(weights, batch["inputs"]))
            scale = batch.get("validation_weight", 1) if batch.get("weights") is None else batch["weights"]
            return scale * prediction_loss(outputs, batch["label"], self.target.task)

        optimizer = self.recipe.optimizer()
        own_rates = (
            isinstance(self.model, Baseline) and type(self.model).rate_factor is not Baseline.rate_factor
        )
        if own_rates or (self._text_encoder and self.bert_learning_rate is not None):
            optimizer = _with_rate_factors(optimizer, self._rate_factor)
        return Method(functools.partial(self.init, rows=rows), loss, optimizer, validate)

    def _rate_factor(self, part: str, layer: str) -> Any:
        if part == "text" and self.bert_learning_rate is not None:
            return self.bert_learning_rate / self.recipe.learning_rate
        return self.model.rate_factor(part, layer) if isinstance(self.model, Baseline) else 1.0

    def _batch_terms(self, run: Pass, inputs: Inputs, batch: Tree, rows: int) -> dict[str, Array]:
        if not (self.needs_rows and rows):
            return self._all_terms(run, inputs, batch)
        arguments = (
            self._predict(run, self._extract(run, inputs)),
            batch["label"],
            BatchRows(batch["row"], rows),
        )
        return _task_terms(run("objective", lambda: self.model.loss_of_rows(*arguments)))

    def _all_terms(self, run: Pass, inputs: Inputs, batch: Tree) -> dict[str, Array]:
        prediction, labels = self._predict(run, self._extract(run, inputs)), batch["label"]
        return _task_terms(run("objective", lambda: self.model.loss(prediction, labels, self.target.task)))

    def _encode(self, run: Pass, inputs: Inputs) -> Inputs:
        return [run("text", self._text_encoder, inputs[0]), *inputs[1:]] if self._text_encoder else inputs

    def _extract(self, run: Pass, inputs: Inputs, part: str = "extractor") -> Any:
        """Returns what the model's `predict` reads: a backbone's codes, or a baseline's frames."""
        if not self.has_codes:
            return [as_frames(x) for x in inputs]
        return Codes(*run(part, lambda: self.model.extract(inputs, run.training)))

    def _predict(self, run: Pass, features: Any) -> Prediction:
        outputs = run("predictor", lambda: self.model.predict(features, self._outputs, run.training))
        return _as_prediction(outputs)

    def _heads(self, run: Pass, kind: str, batches: Sequence[Inputs]) -> Prediction:
        """Runs one kind of head once, on the rows of all batches."""
        rows = _joined(batches if kind == "invariant" else [[*map(pooled, codes)] for codes in batches])
        return _as_prediction(run(f"{kind}_heads", getattr(self.model, f"{kind}_heads")(self._outputs), rows))

    def _drop(self, key: Array, inputs: Inputs) -> Inputs:
        def dropped(key: Array, modality: Modality) -> Modality:
            return jax.tree.map(lambda x: drop(x, self.input_dropout, key) if x.ndim > 1 else x, modality)

        return list(map(dropped, jax.random.split(key, len(inputs)), inputs))


class Attached(Network):
    """A backbone with loss terms. It has only the networks whose outputs the terms read."""

    backbone: Annotated[str, "The model that MRLNS attaches to."] = "mlp"

    has_codes = True

    def __init__(self, config: Mapping[str, Any], *arguments: Any, terms: Sequence[Term], own: bool) -> None:
        super().__init__(config, *arguments)
        self._terms, self._own, self._reads = terms, own, {name for term in terms for name in term.reads}
        self._reads |= {"invariant"} if self.model.loss_reads_heads else set()
        self._kinds = {_HEADS[name] for name in self._reads}

    def settings(self) -> dict[str, Any]:
        settings, heads = super().settings(), [f"{kind}_heads" for kind in self._kinds]
        if self._own:
            del settings["backbone"]
        if self._own or any(getattr(type(self.model), name) is getattr(Backbone, name) for name in heads):
            settings["hidden"] = getattr(self.model.config, "hidden", None)
        return settings

    def _all_terms(self, run: Pass, inputs: Inputs, batch: Tree) -> dict[str, Array]:
        """Each head runs once, on all that it has to see: the codes' rows first, then the complements'."""
        task, codes, own_heads = self.target.task, self._extract(run, inputs), None
        labels, present, weights = batch["label"], batch.get("present"), batch.get("weights")
        heads: dict[str, Array] = {}
        count, rows = len(codes.specific), len(labels)
        if self._reads - {"invariant", "specific"}:
            complements = self._extract(run, inputs, "complement")
        for kind in sorted(self._kinds):
            batches, crosses = [getattr(codes, kind)], kind == "specific" and "crossed" in self._reads
            if crosses:
                batches += [[complement] * count for complement in complements.specific]
            elif f"{kind}_complement" in self._reads:
                batches.append(getattr(complements, kind))
            outputs, extra = self._heads(run, kind, batches)
            if kind == "invariant":
                own_heads = Prediction(outputs[:, :rows], jax.tree.map(lambda x: x[:rows], extra))
            outputs = task_outputs(outputs.reshape(count, -1, rows, self._outputs), task)
            heads |= {kind: outputs[:, 0], f"{kind}_complement": outputs[:, -1], "crossed": outputs[:, 1:]}
            if crosses:
                heads["specific_complement"] = jnp.stack([outputs[m, 1 + m] for m in range(count)])
        forward = Forward(codes, self._predict(run, codes), own_heads)
        terms = _task_terms(run("objective", lambda: self._task_loss(forward, labels, weights)))
        each = jnp.broadcast_to(labels, (count, rows))
        counted = {} if present is None else {"present": jnp.transpose(present)}
        counted |= {} if weights is None else {"weights": weights}
        return terms | {
            t.name: t(each, **{name: heads[name] for name in t.reads}, **counted) for t in self._terms
        }

    def _task_loss(
        self, forward: Forward, labels: Array, weights: Array | None
    ) -> Array | Mapping[str, Array]:
        task = self.target.task
        if weights is None:
            return self.model.loss(forward, labels, task)
        if type(self.model).loss is not Backbone.loss:
            raise ValueError(
                "A backbone's own `loss` takes no weights. Draw the rows by their weights instead."
            )
        return jnp.mean(
            weights * prediction_loss(task_outputs(forward.prediction.outputs, task), labels, task)
        )
