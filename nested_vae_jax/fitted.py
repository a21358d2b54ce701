"""A trained model with its preprocessing, and its file."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import serialization

from nested_vae_jax.config import Config
from nested_vae_jax.methods import MODELS
from nested_vae_jax.model import Model, Problem, Tree
from nested_vae_jax.scaling import Scaling
from sweep_jax.blocks import by_blocks, per_row
from sweep_jax.saved import read_model, write_model

_KIND = "NestedVAE"
_BLOCK_VALUES = 2**19


def on_rows(function: Callable[[np.ndarray], Any], x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`function` of those rows, a block at a time."""
    size = int(np.clip(_BLOCK_VALUES // x[:1].size, 4, 500))
    return by_blocks(lambda block: function(x[block]), rows, size)


@dataclass(frozen=True)
class Fitted:
    """The weights of `pca` are its `mean` and `components`. `notes` is for whoever trained it."""

    method: str
    config: Config
    problem: Problem
    scaling: Scaling
    weights: tuple[Tree, Tree]
    notes: Mapping[str, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @property
    def _model(self) -> Model:
        return MODELS[self.method](self.config, self.problem)

    @functools.cached_property
    def _compiled(self) -> dict[str, Callable[..., Any]]:
        return {name: jax.jit(getattr(self._model, name)) for name in ("transform", "reconstruct")}

    def transform(self, x: np.ndarray) -> np.ndarray:
        """The codes of N inputs as the user has them."""
        scaled = self.scaling.apply(x)
        if self.method == "pca":
            mean, components = (self.weights[0][name] for name in ("mean", "components"))
            return per_row(lambda block: (block.reshape(len(block), -1) - mean) @ components.T, scaled)
        encode = functools.partial(self._compiled["transform"], *jax.device_put(self.weights))
        return on_rows(encode, scaled, np.arange(len(x)))

    def decode(self, x: np.ndarray, kind: str) -> np.ndarray:
        """One of the model's `decodings`."""

        def decoded(block: np.ndarray) -> Any:
            kinds = {} if self.method == "pca" else self._compiled["reconstruct"](*self.weights, block)
            if kind not in kinds:
                raise ValueError(f"{self.method} has no decoder for the {kind} picture of an input.")
            return kinds[kind]

        return self.scaling.undo(on_rows(decoded, self.scaling.apply(x), np.arange(len(x))), x)

    def save(self, path: str | Path) -> None:
        description = {
            "method": self.method,
            "config": asdict(self.config),
            "groups": self.problem.groups,
            "steps": self.problem.steps,
            "own_networks": [module is not None for module in (self.problem.encoder, self.problem.decoder)],
            "scaling": asdict(self.scaling),
            "notes": self.notes,
        }
        write_model(path, _KIND, description, dict(zip(("params", "state"), self.weights, strict=True)))

    @classmethod
    def load(cls, path: str | Path, encoder: Any = None, decoder: Any = None) -> "Fitted":
        saved, weights = read_model(path, _KIND)
        if saved["own_networks"] != [encoder is not None, decoder is not None]:
            raise ValueError(f"Give `load` the same `network` and `decoder` that {path} was fitted with.")
        settings: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in saved["config"].items()}
        config = Config(**settings)
        scaling, method, state = Scaling(**saved["scaling"]), saved["method"], weights.get("state", {})
        problem = Problem(
            tuple(scaling.shape), scaling.likelihood, saved["groups"], saved["steps"], encoder, decoder
        )
        if state:
            state = serialization.from_state_dict(MODELS[method](config, problem).initial_state(), state)
        return cls(method, config, problem, scaling, (weights["params"], state), saved["notes"])
