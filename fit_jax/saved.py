"""The model file: an `.npz` of the weights by name, and a description in JSON. It holds no pickle."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from fit_jax.model import Weights
from fit_jax.npz import DAMAGE, npz_array, npz_names
from sweep_jax import CheckpointError
from sweep_jax.files import replacing

_FORMAT = 3
_DESCRIPTION = "description.json"


def write_model(path: str | Path, kind: str, description: Mapping[str, Any], weights: Weights) -> None:
    """Replaces the file whole or not at all."""
    arrays = traverse_util.flatten_dict({"params": weights[0], "state": weights[1]}, sep="/")
    text = json.dumps({"format": _FORMAT, "kind": kind, **description}, default=lambda array: array.tolist())
    with replacing(Path(path)) as file:
        np.savez(file, **arrays | {_DESCRIPTION: text.encode()})


def read_model(path: str | Path, kind: str) -> tuple[int, dict[str, Any], Weights]:
    """Returns the format's version, the description, and the weights as nested dictionaries."""
    file = Path(path)
    file.stat()  # A missing file should raise its own error, and not be called damaged.
    try:
        description = json.loads(npz_array(file, _DESCRIPTION).item())
        version, found = int(description.pop("format")), description.get("kind")
        names = npz_names(file) if version <= _FORMAT else []
        arrays = {name: npz_array(file, name) for name in names if name != _DESCRIPTION}
    except (*DAMAGE, AttributeError) as error:
        raise CheckpointError(f"{path} is damaged, or is not a saved model.") from error
    if version > _FORMAT:
        raise CheckpointError(f"{path} has format {version}. Upgrade this package to read it.")
    if found != kind:
        raise CheckpointError(f"{path} holds a model of {found}, not of {kind}.")
    weights = traverse_util.unflatten_dict(arrays, sep="/")
    return version, description, (weights.get("params", {}), weights.get("state", {}))
