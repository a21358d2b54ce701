"""A trained model with its preprocessing, and its file."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mrlns_jax.backbones.base import Backbone
from mrlns_jax.bert import Architecture, Bert
from mrlns_jax.config import Config
from mrlns_jax.inference import Inference
from mrlns_jax.model import Model, Weights
from mrlns_jax.scaling import Scaling
from mrlns_jax.target import Target
from sweep_jax.saved import read_model, write_model

_KIND = "MRLNS"


@dataclass(frozen=True)
class Fitted:
    """`bert` is set if that was fine-tuned. `backbone` is a user's own: code, which a file cannot hold.

    `notes` is for whoever trained it, in JSON's types.
    """

    method: str
    config: Config
    target: Target
    scalings: Sequence[Scaling]
    weights: Weights
    bert: Architecture | None = None
    backbone: Backbone | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def inference(self) -> Inference:
        encoder = None if self.bert is None else Bert(self.bert)
        return Inference(Model(self.method, self.config, self.target, self.backbone, encoder))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "inference"}

    def save(self, path: str | Path) -> None:
        description = {
            "method": self.method,
            "config": asdict(self.config),
            "target": asdict(self.target),
            "scalings": [asdict(scaling) for scaling in self.scalings],
            "bert": self.bert and asdict(self.bert),
            "own_backbone": self.backbone is not None,
            "notes": self.notes,
        }
        write_model(path, _KIND, description, dict(zip(("params", "state"), self.weights, strict=True)))

    @classmethod
    def load(cls, path: str | Path, lacks_code: bool = True) -> "Fitted":
        """A caller that has the code of a user's own `backbone` sets it afterwards."""
        saved, weights = read_model(path, _KIND)
        if saved["own_backbone"] and lacks_code:
            raise ValueError(f"{path} was trained on a network of your own. Give that to `load` again.")
        return cls(
            saved["method"],
            Config(**saved["config"] | {"hidden": tuple(saved["config"]["hidden"])}),
            Target(**saved["target"]),
            [Scaling(**scaling) for scaling in saved["scalings"]],
            (weights["params"], weights.get("state", {})),
            saved["bert"] and Architecture(**saved["bert"]),
            notes=saved["notes"],
        )
