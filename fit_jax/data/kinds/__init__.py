"""The kinds of input, by name."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd
from scipy import sparse

from fit_jax.data.cells.inference import holds_paths
from fit_jax.data.cells.registry import CHOICES, is_column_kind
from fit_jax.data.faults import Faults, listed
from fit_jax.data.forms import is_numeric, numbers_of
from fit_jax.data.kinds.base import Encoding, has_gaps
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
    "table": MixedColumns,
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


def kinds_of(inputs: Mapping[str, Any], declared: Mapping[str, str], kind_of_3d: str) -> dict[str, str]:
    """Returns each input's kind. Unless it is declared, an N×A×B array is of the kind `kind_of_3d`.

    Rows of numbers without an empty cell are a `vector`, and other columns are a `table`. `declared` may also
    hold the kinds of columns, which make their input a table.
    """
    columns = {name: declared_columns(name, values, declared) for name, values in inputs.items()}
    faults, used = Faults(), {key for name, own in columns.items() if own for key in (name, *own)}
    for key, kind in declared.items():
        if not ((key in inputs and kind in KINDS) or (str(key) in used and is_column_kind(kind))):
            faults.append(
                f"`kinds` maps the inputs ({', '.join(inputs)}) to {', '.join(KINDS)}, not {key} to {kind}. "
                f"The kinds of their columns are {CHOICES}."
            )
    faults.refuse()

    def kind_of(name: str, values: Any) -> str:
        if isinstance(values, pd.DataFrame) and values.shape[1] == 1 and declared.get(name) != "table":
            (own,) = columns[name].values() or [None]
            if own == "image" or (own is None and holds_paths(values.iloc[:, 0])):
                return "image"
        if columns[name]:
            return "table"
        if declared.get(name) in KINDS:
            return declared[name]
        if isinstance(values, Frames):
            return "sequence"
        if values.ndim < 3:
            return "vector" if sparse.issparse(values) or _is_plain(name, values) else "table"
        return kind_of_3d if values.ndim == 3 or kind_of_3d == "image" else "vector"

    return {name: kind_of(name, values) for name, values in inputs.items()}


def _is_plain(name: str, values: Any) -> bool:
    """Returns whether each row is all numbers, of whatever type, or all empty."""
    if isinstance(values, Lazy):
        return True  # A table is held in memory, so a vector's mean fills the gaps of this one.
    if not isinstance(values, pd.DataFrame):
        return not has_gaps(values)
    try:
        plain = all(not has_gaps(numbers_of(name, part)) for part in (values.iloc[:100], values))
    except ValueError:
        return False
    if plain and (
        coded := [c for c, dtype in values.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    ):
        message = f"'{name}' has only numbers, so {listed(coded)} is read as numbers too."
        warnings.warn(f"{message} Declare the kind `category` to have it read as one.", stacklevel=2)
    return plain


def described(encoding: Encoding) -> dict[str, Any]:
    """Returns an encoding in JSON's types, from which `restored` makes it again."""
    return {"kind": next(name for name, kind in KINDS.items() if type(encoding) is kind)} | asdict(encoding)


def restored(description: Mapping[str, Any]) -> Encoding:
    return KINDS[description["kind"]](**{key: value for key, value in description.items() if key != "kind"})
