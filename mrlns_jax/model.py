"""Attaches the MRLNS objective to a backbone."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from mrlns_jax.backbones.base import Backbone, Codes, Forward, Prediction, mean_error, task_outputs
from mrlns_jax.config import Config
from mrlns_jax.frames import Modality, pooled
from mrlns_jax.keys import hashed
from mrlns_jax.losses import mrlns_loss, prediction_loss
from mrlns_jax.methods import TERMS, network
from mrlns_jax.recipe import Recipe
from mrlns_jax.target import Target
from sweep_jax import Method

Tree = Any
Weights = tuple[Tree, Tree]  # parameters and other state, each by part

_PARTS = ("extractor", "predictor", "invariant_heads", "specific_heads", "complement", "objective", "text")
_INFERENCE = ("text", "extractor", "predictor")


def exported(weights: Weights) -> Weights:
    """What inference reads: no complement, no auxiliary head, and nothing that only a loss needs."""
    params, state = ({part: tree[part] for part in _INFERENCE if part in tree} for tree in weights)
    return params, state


def averaged(params: Tree, state: Tree) -> Weights:
    """The weights to use, from those that were trained: their running average, if one was kept."""
    if "average" not in state:
        return params, state
    leaves, structure = jax.tree.flatten(params)
    ends = itertools.accumulate(leaf.size for leaf in leaves)
    means = [
        state["average"][end - x.size : end].reshape(x.shape) for x, end in zip(leaves, ends, strict=True)
    ]
    return jax.tree.unflatten(structure, means), {part: state[part] for part in state if part != "average"}


class _Inline(nn.Module):
    """Gives a function that creates Flax layers its own weights."""

    function: Callable[[], Any]

    @nn.compact
    def __call__(self) -> Any:
        return self.function()


class _Pass:
    """Runs a model's parts on one batch, and collects their new state. With a key, it is training.

    Without weights it makes them. Each part has its own key, so methods start from equal weights in the parts
    that they share.
    """

    def __init__(self, weights: Weights | None, key: Array | None = None) -> None:
        self.params, self.state = map(dict, weights or ({}, {}))
        self.training, self._creates = key is not None, weights is None
        self._keys = {} if key is None else dict(zip(_PARTS, jax.random.split(key, len(_PARTS)), strict=True))

    def __call__(self, part: str, module: nn.Module, *arguments: Any) -> Any:
        rngs = {"dropout": hashed(self._keys[part])} if self.training else {}
        if self._creates:
            outputs, variables = module.init_with_output(rngs | {"params": self._keys[part]}, *arguments)
        else:
            known = {"params": self.params.get(part, {}), **self.state.get(part, {})}
            outputs, variables = module.apply(
                known, *arguments, rngs=rngs, mutable=[*self.state.get(part, ())]
            )
        state = dict(variables)
        if "params" in state:
            self.params[part] = state.pop("params")
        if state:
            self.state[part] = state
        return outputs


def _as_prediction(outputs: Array | Prediction) -> Prediction:
    return outputs if isinstance(outputs, Prediction) else Prediction(outputs)


def _joined(*batches: Modality) -> Modality:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *batches)


class Model:
    """A method of `TERMS` on a backbone, or a baseline. A batch is `{"inputs": M modalities, "label": B}`.

    Args:
        method: Its name.
        config: Its settings.
        target: What it predicts.
        backbone: Replaces the one that `config` names.
        text_encoder: Trained with the rest, and shared by both extractors. It reads the first input.
    """

    def __init__(
        self,
        method: str,
        config: Config,
        target: Target,
        backbone: Backbone | None = None,
        text_encoder: nn.Module | None = None,
    ) -> None:
        self.backbone, self.target = backbone or network(method, config), target
        self._terms, self._config, self._text_encoder = TERMS.get(method, ("task",)), config, text_encoder
        self._outputs = target.classes or 1

    @property
    def recipe(self) -> Recipe:
        given = {name: getattr(self._config, name) for name in ("learning_rate", "accumulate")}
        return dataclasses.replace(self.backbone.recipe, **{k: v for k, v in given.items() if v is not None})

    def init(self, key: Array, batch: Tree) -> Weights:
        run = _Pass(None, key)
        self._all_terms(run, self._encode(run, batch["inputs"]), batch["label"])
        return run.params, run.state | (
            {"average": ravel_pytree(run.params)[0]} if self._config.average > 1 else {}
        )

    def encode(self, weights: Weights, inputs: Sequence[Modality]) -> Sequence[Modality]:
        """The inputs as the methods below take them: after the text encoder, if there is one."""
        return self._encode(_Pass(weights), inputs)

    def codes(self, weights: Weights, inputs: Sequence[Modality], part: str = "extractor") -> Codes:
        """R_I and R_S; or C_I and C_S, from the part `complement`."""
        return self._extract(_Pass(weights), inputs, part)

    def predict(self, weights: Weights, inputs: Sequence[Modality]) -> Array:
        """Values or logits. It reads only `exported` weights."""
        run = _Pass(weights)
        return task_outputs(self._predict(run, self._extract(run, inputs)).outputs, self.target.task)

    def head_outputs(self, weights: Weights, codes: Codes) -> Array:
        """F_I and F_S of each modality on its codes or its complements, 2×M×B."""
        run = _Pass(weights)
        outputs = [self._invariant(run, [codes]).outputs, self._specific(run, [codes.specific])]
        return task_outputs(jnp.stack(outputs), self.target.task)

    def terms(
        self, weights: Weights, inputs: Sequence[Modality], labels: Array, key: Array
    ) -> dict[str, Array]:
        """The method's terms, unweighted, and the parts of `task` if the backbone names them."""
        return self._all_terms(_Pass(weights, key), inputs, labels)

    def method(self) -> Method:
        """The model as `sweep_jax` trains it. Validation scores the main predictor alone."""

        def loss(params: Tree, state: Tree, batch: Tree, key: Array, step: Array) -> tuple[Array, Tree]:
            # `_drop` gives each modality one part of the key. This is the next.
            run = _Pass((params, state), jax.random.fold_in(key, len(batch["inputs"])))
            terms = self._all_terms(run, self._drop(key, self._encode(run, batch["inputs"])), batch["label"])
            weighted = [getattr(self._config, f"{name}_weight") * terms[name] for name in self._terms]
            if "average" in state:  # Early on its memory is short, so that the initial weights fade.
                rate = jnp.maximum(1 / self._config.average, 8 / (step + 8))
                run.state["average"] += rate * (ravel_pytree(params)[0] - state["average"])
            return jnp.stack(weighted).sum(), (terms, run.state)

        def validate(params: Tree, state: Tree, batch: Tree) -> Array:
            weights = averaged(params, state)
            outputs = self.predict(weights, self.encode(weights, batch["inputs"]))
            return prediction_loss(outputs, batch["label"], self.target.task)

        return Method(self.init, loss, self.recipe.optimizer(), validate)

    def _all_terms(self, run: _Pass, inputs: Sequence[Modality], labels: Array) -> dict[str, Array]:
        """Each head runs once, on all that it has to see: the codes' rows first, then the complements'."""
        task, count, wanted = self.target.task, len(labels), self._terms
        both = [self._extract(run, inputs)]
        if "counterfactual" in wanted:
            both.append(self._extract(run, inputs, "complement"))
        heads = own_heads = None
        if "prediction" in wanted or self.backbone.loss_reads_heads:
            heads = self._invariant(run, both)
            own_heads = Prediction(heads.outputs[:, :count], jax.tree.map(lambda x: x[:count], heads.extra))
        forward = Forward(both[0], self._predict(run, both[0]), own_heads)
        own = run("objective", _Inline(lambda: self.backbone.loss(forward, labels, task)))
        terms = {f"task_{name}": value for name, value in own.items()} if isinstance(own, Mapping) else {}
        terms["task"] = jnp.stack(list(terms.values())).sum() if terms else own
        if heads is not None and "counterfactual" in wanted:
            terms |= self._counterfactual_terms(run, both, heads.outputs, labels)
        elif heads is not None and "prediction" in wanted:
            outputs = jnp.concatenate([heads.outputs, self._specific(run, [both[0].specific])])
            terms["prediction"] = mean_error(outputs, labels, task)
        return terms

    def _counterfactual_terms(
        self, run: _Pass, both: Sequence[Codes], invariant: Array, labels: Array
    ) -> dict[str, Array]:
        task, complements = self.target.task, both[1].specific
        count = len(complements)
        # Without the constraint, a head sees only its own modality's complement.
        others = [[c] * count for c in complements] if "constraint" in self._terms else [complements]
        specific = self._specific(run, [both[0].specific, *others])
        invariant, specific = (
            task_outputs(outputs.reshape(count, -1, len(labels), self._outputs), task)
            for outputs in (invariant, specific)
        )
        crossed = jnp.broadcast_to(specific[:, 1:], (count, count, *specific.shape[2:]))
        terms = mrlns_loss(
            *(labels, invariant[:, 0], specific[:, 0], invariant[:, 1], crossed, task),
            theta=self._config.theta,
            margin=self._config.margin_share * self.target.span,
        )
        return {name: value for name, value in terms._asdict().items() if name in self._terms}

    def _encode(self, run: _Pass, inputs: Sequence[Modality]) -> Sequence[Modality]:
        return (
            inputs
            if self._text_encoder is None
            else [run("text", self._text_encoder, inputs[0]), *inputs[1:]]
        )

    def _extract(self, run: _Pass, inputs: Sequence[Modality], part: str = "extractor") -> Codes:
        return Codes(*run(part, _Inline(lambda: self.backbone.extract(inputs, run.training))))

    def _predict(self, run: _Pass, codes: Codes) -> Prediction:
        predictor = _Inline(lambda: self.backbone.predict(codes, self._outputs, run.training))
        return _as_prediction(run("predictor", predictor))

    def _invariant(self, run: _Pass, batches: Sequence[Codes]) -> Prediction:
        rows = [_joined(*codes) for codes in zip(*(batch.invariant for batch in batches), strict=True)]
        return _as_prediction(run("invariant_heads", self.backbone.invariant_heads(self._outputs), rows))

    def _specific(self, run: _Pass, batches: Sequence[Sequence[Modality]]) -> Array:
        rows = [_joined(*map(pooled, codes)) for codes in zip(*batches, strict=True)]
        return _as_prediction(
            run("specific_heads", self.backbone.specific_heads(self._outputs), rows)
        ).outputs

    def _drop(self, key: Array, inputs: Sequence[Modality]) -> Sequence[Modality]:
        keep = 1 - self._config.input_dropout
        if isinstance(keep, int | float) and keep == 1:
            return inputs

        def dropped(key: Array, x: Array) -> Array:
            return x * jax.random.bernoulli(key, keep, x.shape) / keep if x.ndim > 1 else x

        keys = jax.random.split(key, len(inputs))
        return [jax.tree.map(lambda x, k=k: dropped(k, x), x) for k, x in zip(keys, inputs, strict=True)]
