"""The kinds of input, by name."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.cells.inference import typed
from fit_jax.data.cells.registry import CHOICES, is_column_kind
from fit_jax.data.faults import Faults
from fit_jax.data.forms import is_numeric
from fit_jax.data.kinds.audio import Audio
from fit_jax.data.kinds.base import Encoding, has_gaps
from fit_jax.data.kinds.counts import Counts
from fit_jax.data.kinds.embedding import Embedding
from fit_jax.data.kinds.image import Image
from fit_jax.data.kinds.sequence import PaddedSequence
from fit_jax.data.kinds.table import MixedColumns
from fit_jax.data.kinds.vector import Vector
from fit_jax.frames import Frames
from sweep_jax.blocks import Lazy

KINDS: dict[str, type[Encoding]] = {
    "vector": Vector,
    "sequence": PaddedSequence,
    "image": Image,
    "audio": Audio,
    "table": MixedColumns,
    "counts": Counts,
    "embedding": Embedding,
}


def declared_columns(name: str, values: Any, declared: Mapping[str, str]) -> dict[str, str]:
    """Returns the kinds that are declared for an input's columns, by their names or by the input's."""
    if isinstance(values, Frames) or values.ndim > 2:
        return {}
    kinds = {str(key): kind for key, kind in declared.items() if is_column_kind(kind)}
    if not kinds or sparse.issparse(values) or isinstance(values, Lazy):
        return {}
    columns = list(map(str, getattr(values, "columns", range(math.prod(values.shape[1:])))))
    whole = name in kinds and name not in columns and not (kinds[name] == "image" and is_numeric(values))
    found = dict.fromkeys(columns, kinds[name]) if whole else {}
    return found | {column: kinds[column] for column in columns if column in kinds}


def check_declared(inputs: Mapping[str, Any], declared: Mapping[str, str]) -> None:
    columns = {name: declared_columns(name, values, declared) for name, values in inputs.items()}
    faults, used = Faults(), {key for name, own in columns.items() if own for key in (name, *own)}
    for key, kind in declared.items():
        if not ((key in inputs and kind in KINDS) or (str(key) in used and is_column_kind(kind))):
            faults.append(
                f"`kinds` maps the inputs ({', '.join(inputs)}) to {', '.join(KINDS)}, not {key} to {kind}. "
                f"The kinds of their columns are {CHOICES}."
            )
    faults.refuse()


def with_kinds(
    name: str, values: Any, declared: Mapping[str, str], kind_of_3d: str
) -> tuple[Any, str, dict[str, str]]:
    """Returns an input's values, its kind, and the kinds of those of its columns that are not plain numbers.

    Rows of plain numbers without an empty cell are a `vector`, and other columns are a `table`. Unless it is
    declared, an N×A×B array is of the kind `kind_of_3d`. A method that takes it for an `image` reads no
    sequences, so it gets a column of sounds as a `table`.
    """
    kind, columns = declared.get(name), declared_columns(name, values, declared)
    if kind in KINDS and kind != "table" and not columns:
        return values, kind, {}
    if isinstance(values, Frames):
        return values, kind or "sequence", {}
    if isinstance(values, pd.DataFrame):
        values, columns = typed(values, columns)
    own = next(iter(columns.values())) if len(columns) == values.shape[-1] == 1 and kind != "table" else ""
    if own == "image" or (own == "audio" and kind_of_3d != "image"):
        return values, own, {}
    if columns or kind:
        return values, "table", columns
    if values.ndim > 2:
        return values, kind_of_3d if values.ndim == 3 or kind_of_3d == "image" else "vector", {}
    # A table is held in memory, so a vector's mean fills the gaps of one that is not.
    whole = sparse.issparse(values) or isinstance(values, Lazy)
    numbers = values.to_numpy(float, na_value=np.nan) if isinstance(values, pd.DataFrame) else values
    return values, "vector" if whole or not has_gaps(numbers) else "table", {}


def described(encoding: Encoding) -> dict[str, Any]:
    """Returns an encoding in JSON's types, from which `restored` makes it again."""
    return {"kind": next(name for name, kind in KINDS.items() if type(encoding) is kind)} | asdict(encoding)


def restored(description: Mapping[str, Any]) -> Encoding:
    return KINDS[description["kind"]](**{key: value for key, value in description.items() if key != "kind"})
