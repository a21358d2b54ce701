"""A trained model in one file: an `.npz` of its weights by name, and a description in JSON. No pickles."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sweep_jax.checkpoints import CheckpointError
from sweep_jax.files import replacing
from sweep_jax.npz import DAMAGE, npz_array, npz_names
from sweep_jax.runs import Tree

_FORMAT = 1
_DESCRIPTION = "description.json"


def _plain(value: np.ndarray | np.generic) -> Any:
    return value.tolist()


def write_model(path: str | Path, kind: str, description: Mapping[str, Any], weights: Tree) -> None:
    """Replaces the file whole or not at all. `weights` is a tree of dictionaries and tuples."""
    from flax import serialization, traverse_util

    arrays = traverse_util.flatten_dict(serialization.to_state_dict(weights), sep="/")
    arrays[_DESCRIPTION] = json.dumps(
        {"format": _FORMAT, "kind": kind, **description}, default=_plain
    ).encode()
    with replacing(Path(path)) as file:
        np.savez(file, **arrays)


def read_model(path: str | Path, kind: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The description, and the weights as nested dictionaries. A tuple's keys are "0", "1" and so on."""
    from flax import traverse_util

    file = Path(path)
    file.stat()  # A missing file is no damage.
    try:
        description = json.loads(npz_array(file, _DESCRIPTION).item())
        version, found = int(description.pop("format")), description.get("kind")
        names = npz_names(file) if version <= _FORMAT else []
        arrays = {name: npz_array(file, name) for name in names if name != _DESCRIPTION}
    except (*DAMAGE, AttributeError) as error:
        raise CheckpointError(f"{path} is damaged, or is no saved model.") from error
    if version > _FORMAT:
        raise CheckpointError(f"{path} has format {version}. Upgrade this package to read it.")
    if found != kind:
        raise CheckpointError(f"{path} holds a model of {found}, not of {kind}.")
    return description, traverse_util.unflatten_dict(arrays, sep="/")
