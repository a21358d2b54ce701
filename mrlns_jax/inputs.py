"""Fits the user's modalities to what a model expects of them: their order, and masks for their padding."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.data.kinds.sequence import framed
from mrlns_jax.backbones.base import Backbone
from sweep_jax.blocks import per_row

_ROLES = (
    "text|language|transcript|words",
    "audio|acoustic|speech|sound|voice",
    "vision|visual|video|face|facial|image",
)


def in_model_order(names: Sequence[str]) -> list[str]:
    """Puts text, audio and vision in that order where their names tell. Others keep their order."""
    roles = [[name for name in names if re.search(f"(?<![a-z])(?:{role})", name.lower())] for role in _ROLES]
    clear = [name for found in roles for name in found]
    placed = {
        at: own[0] for at, own in enumerate(roles[: len(names)]) if len(own) == 1 and clear.count(own[0]) == 1
    }
    others = (name for name in names if name not in placed.values())
    return [placed[at] if at in placed else next(others) for at in range(len(names))]


class _Extractor(nn.Module):
    backbone: Backbone

    @nn.compact
    def __call__(self, inputs: Sequence[Any]) -> None:
        self.backbone.extract(inputs, False)


def _is_padded(values: Any) -> bool:
    """Returns whether some rows end in frames of zeros, and hardly any begins with one, as images do."""
    if not (isinstance(values, np.ndarray) and values.ndim == 3):
        return False
    real = per_row(lambda block: np.nan_to_num(block).any(axis=-1), values)
    real = real[real.any(axis=1)]
    return not real[:, -1].all() and real[:, 0].mean() > 0.9


def padded_kinds(backbone: Backbone, data: Dataset, declared: Mapping[str, str]) -> dict[str, str]:
    """Returns `sequence` for each padded array of no declared kind, if the backbone can read `Frames`."""
    padded = [name for name, each in data.inputs.items() if name not in declared and _is_padded(each.values)]
    if not padded:
        return {}
    with warnings.catch_warnings(action="ignore"):
        blanks = [framed(e.blank()) if e.name in padded else e.blank() for e in data.fit_encodings()]
    try:
        jax.eval_shape(
            _Extractor(backbone).init, {"params": (key := jax.random.key(0)), "dropout": key}, blanks
        )
    except (TypeError, AttributeError, ValueError, IndexError):
        warnings.warn(
            f"{', '.join(map(repr, padded))} looks padded, but the backbone cannot read `Frames`, so the "
            "padding counts as data. Read it with `pooled` or `Frames.mask`, or declare the kind `vector`.",
            stacklevel=2,
        )
        return {}
    return dict.fromkeys(padded, "sequence")
