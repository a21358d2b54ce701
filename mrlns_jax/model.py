"""Attaches the MRLNS objective to a backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mrlns_jax.backbones import BACKBONES
from mrlns_jax.config import Config
from mrlns_jax.losses import Task, mrlns_loss, prediction_loss
from sweep_jax import Method

Tree = Any

# The terms that each method trains on. A method has no network that its terms do not need.
METHODS = {
    "net": ("task",),
    "aux": ("task", "prediction"),
    "pns": ("task", "prediction", "counterfactual"),
    "mrlns": ("task", "prediction", "counterfactual", "constraint"),
}


@dataclass(frozen=True)
class Target:
    """The label: its task, the number of classes if `multiclass`, and its training range if `regression`."""

    task: Task
    classes: int = 0
    span: float = 6.0


class Model:
    """One of `METHODS` on a backbone. A batch is `{"inputs": M arrays, "label": B}`."""

    def __init__(self, method: str, config: Config, target: Target) -> None:
        self._terms, self._config, self._target = METHODS[method], config, target
        backbone, outputs = BACKBONES[config.backbone](config), target.classes or 1
        self._extractor = backbone.extractor()
        self._predictor = backbone.predictor(outputs)
        self._heads = backbone.heads(outputs)

    def init(self, key: Array, batch: Tree) -> tuple[Tree, Tree]:
        """Each part has its own key, so methods start from equal weights in the parts that they share."""
        keys = jax.random.split(key, 5)
        codes, extractor = self._extractor.init_with_output(keys[0], batch["inputs"])
        parts = {"extractor": extractor, "predictor": self._predictor.init(keys[1], *codes)}
        if "prediction" in self._terms:
            parts["invariant_heads"] = self._heads.init(keys[2], codes[0])
            parts["specific_heads"] = self._heads.init(keys[3], codes[1])
        if "counterfactual" in self._terms:
            parts["complement"] = self._extractor.init(keys[4], batch["inputs"])
        return {name: variables["params"] for name, variables in parts.items()}, {}

    def codes(self, params: Tree, inputs: Sequence[Array], part: str = "extractor") -> Any:
        """R_I and R_S, each M×B×d; or C_I and C_S, from the part `complement`."""
        return self._extractor.apply({"params": params[part]}, inputs)

    def predict(self, params: Tree, inputs: Sequence[Array]) -> Array:
        """Values or logits. It reads only the parts `extractor` and `predictor`."""
        return self._main_outputs(params, self.codes(params, inputs))

    def terms(self, params: Tree, inputs: Sequence[Array], labels: Array) -> dict[str, Array]:
        """The method's terms, unweighted."""
        task, codes = self._target.task, self.codes(params, inputs)
        terms = {"task": prediction_loss(self._main_outputs(params, codes), labels, task).mean()}
        if "counterfactual" in self._terms:
            margin = self._config.margin_share * self._target.span
            outputs = self._head_outputs(params, codes, self.codes(params, inputs, "complement"))
            terms |= mrlns_loss(labels, *outputs, task, theta=self._config.theta, margin=margin)._asdict()
        elif "prediction" in self._terms:
            heads = jnp.concatenate(
                [
                    self._head(params, "invariant_heads", codes[0]),
                    self._head(params, "specific_heads", codes[1]),
                ]
            )
            errors = prediction_loss(heads, jnp.broadcast_to(labels, heads.shape[:2]), task)
            terms["prediction"] = errors.mean(axis=1).sum()
        return {name: terms[name] for name in self._terms}

    def method(self) -> Method:
        """The model as `sweep_jax` trains it. Validation scores the main predictor alone."""

        def loss(params: Tree, state: Tree, batch: Tree, key: Array, step: Array) -> tuple[Array, Tree]:
            terms = self.terms(params, self._drop(key, batch["inputs"]), batch["label"])
            weighted = [getattr(self._config, f"{name}_weight") * value for name, value in terms.items()]
            return jnp.stack(weighted).sum(), (terms, state)

        def validate(params: Tree, state: Tree, batch: Tree) -> Array:
            return prediction_loss(self.predict(params, batch["inputs"]), batch["label"], self._target.task)

        return Method(self.init, loss, optax.adam(self._config.learning_rate), validate)

    def _drop(self, key: Array, inputs: Sequence[Array]) -> Sequence[Array]:
        keep = 1 - self._config.input_dropout
        if isinstance(keep, int | float) and keep == 1:
            return inputs
        keys = jax.random.split(key, len(inputs))
        return [x * jax.random.bernoulli(k, keep, x.shape) / keep for k, x in zip(keys, inputs, strict=True)]

    def _head_outputs(self, params: Tree, codes: Any, complements: Any) -> tuple[Array, Array, Array, Array]:
        """The four arguments of `mrlns_loss`. Each head runs once, on all that it has to see."""
        count = len(codes[0])
        invariant = self._head(params, "invariant_heads", jnp.stack([codes[0], complements[0]], axis=1))
        if "constraint" in self._terms:
            others = jnp.broadcast_to(complements[1], (count, *complements[1].shape))
        else:  # Only the diagonal is used.
            others = complements[1][:, None]
        specific = self._head(params, "specific_heads", jnp.concatenate([codes[1][:, None], others], axis=1))
        crossed = jnp.broadcast_to(specific[:, 1:], (count, count, *specific.shape[2:]))
        return invariant[:, 0], specific[:, 0], invariant[:, 1], crossed

    def _main_outputs(self, params: Tree, codes: Any) -> Array:
        return self._squeezed(self._predictor.apply({"params": params["predictor"]}, *codes))

    def _head(self, params: Tree, part: str, codes: Array) -> Array:
        return self._squeezed(self._heads.apply({"params": params[part]}, codes))

    def _squeezed(self, outputs: Any) -> Array:
        return outputs if self._target.task == "multiclass" else outputs[..., 0]
