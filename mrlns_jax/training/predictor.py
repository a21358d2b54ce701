"""What every method offers once it is fitted, whether the engine or scikit-learn fits it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.frames import Modality
from fit_jax.model import Model, Tree, Weights
from fit_jax.nn.bert import Architecture
from mrlns_jax.backbones.base import Backbone
from mrlns_jax.networks.bert import Bert
from mrlns_jax.target import Target
from sweep_jax.blocks import by_blocks, take
from sweep_jax.devices import block_scale
from sweep_jax.memory import tree_bytes

_BLOCK_BYTES = 2**23


@dataclass(frozen=True)
class Problem:
    """What is predicted from which modalities, and any networks that replace or extend ours.

    `backbone` and `network` are the user's own, as the estimators take them. `bert` is fine-tuned.
    """

    target: Target
    modalities: tuple[str, ...]
    backbone: Backbone | None = None
    network: Any = field(default=None, hash=False)
    bert: Bert | None = None

    def described(self) -> dict[str, Any]:
        own_code = self.backbone is not None or self.network is not None
        found = {"target": asdict(self.target), "modalities": self.modalities, "own": own_code, "bert": None}
        if self.bert:
            tuning = {"layers": self.bert.layers, "skips_padding": self.bert.skips_padding}
            found |= {"bert": asdict(self.bert.sizes), "tuning": tuning}
        return found

    @classmethod
    def restored(cls, saved: Mapping[str, Any], path: str | Path, **own_code: Any) -> Self:
        if saved["own"] and all(code is None for code in own_code.values()):
            raise ValueError(f"{path} was trained on a network of your own. Give that to `load` again.")
        bert = saved["bert"] and Bert(Architecture(**saved["bert"]), **saved.get("tuning", {}))
        return cls(Target(**saved["target"]), tuple(saved["modalities"]), bert=bert, **own_code)


def block_size(inputs: Tree) -> int:
    """Returns how many rows to compute at once."""
    scale = block_scale()
    if any(leaf.ndim == 2 and leaf.dtype.kind == "i" for leaf in jax.tree.leaves(inputs)):
        return 32 * scale  # Tokens are small, and their encodings are not.
    return scale * int(np.clip(_BLOCK_BYTES // tree_bytes(take(inputs, slice(1))), 8, 512))


class Predictor(Model):
    """A method that predicts a label. It is applied to arrays on the host, a block of rows at a time."""

    problem: Problem
    code_names: tuple[str, ...] = ()  # of the codes that `codes` returns for each modality
    needs_validation = True  # Otherwise it chooses on folds of the training rows, unless it is given some.

    def static_problem(self) -> Problem:
        return replace(self.problem, target=Target(self.problem.target.task, self.problem.target.classes))

    def check(self, data: Dataset) -> None:
        if self.problem.bert:
            raise ValueError(f"{self.name} cannot train BERT. Leave out that method, or `fine_tune`.")

    def exported(self, weights: Weights) -> Weights:
        """A method that trains on validation rows keeps their held-out outputs as its state."""
        return weights[0], {}

    def predict(self, weights: Weights, block: Sequence[Modality]) -> Any:
        """Returns the values or logits of one block. A method that overrides `outputs` may lack this."""
        raise NotImplementedError

    def block(self, weights: Weights, data: Dataset, rows: np.ndarray) -> list[Modality]:
        """Returns those rows as `predict` takes them."""
        return list(take(data.values, rows))

    def outputs(self, weights: Weights, data: Dataset, rows: np.ndarray) -> np.ndarray:
        """Returns the values or logits of those rows."""
        return self.apply(self.predict, self.exported(weights), data, rows)

    def validation_outputs(self, weights: Weights, data: Dataset) -> np.ndarray:
        """Returns the outputs of the validation rows, from a model that was not trained on them."""
        kept = weights[1].get("validation")
        return self.outputs(weights, data, data.split.valid) if kept is None else kept

    def apply(self, function: Callable[..., Tree], weights: Weights, data: Dataset, rows: np.ndarray) -> Any:
        """Joins what `function` returns for the weights and each `block`."""
        weights, size = jax.device_put(weights), block_size(data.values)
        return by_blocks(lambda own: function(weights, self.block(weights, data, own)), rows, size)
