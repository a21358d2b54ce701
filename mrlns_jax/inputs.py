"""Fits the user's modalities to what a model expects of them: their order, and masks for their padding."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fit_jax.data.dataset import Dataset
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


def _is_padded(values: Any) -> bool:
    """Returns whether some rows end in frames of zeros, and hardly any begins with one, as images do."""
    if not (isinstance(values, np.ndarray) and values.ndim == 3):
        return False
    real = per_row(lambda block: np.nan_to_num(block).any(axis=-1), values)
    real = real[real.any(axis=1)]
    return not real[:, -1].all() and real[:, 0].mean() > 0.9


def with_padded_sequences(data: Dataset, declared: Mapping[str, str]) -> Dataset:
    """Makes each padded array of no declared kind a `sequence`, so that a backbone gets its lengths."""
    padded = [name for name, each in data.inputs.items() if name not in declared and _is_padded(each.values)]
    return replace(
        data, inputs={**data.inputs, **{n: data.inputs[n]._replace(kind="sequence") for n in padded}}
    )
