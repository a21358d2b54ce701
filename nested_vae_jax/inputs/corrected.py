"""Subtracts the domains' effects in the user's own units, and returns the result in the user's container."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.forms import is_numeric, numbers_of
from fit_jax.data.kinds.counts import Counts, log_normalised
from fit_jax.data.kinds.vector import Vector
from fit_jax.data.names import column_names
from fit_jax.fitted import Fitted
from nested_vae_jax.domains.correction import Correction
from nested_vae_jax.inputs.matrices import is_anndata

_BLOCK_VALUES = 2**22


def correction_of(fitted: Fitted) -> Correction:
    """Returns a model's offsets, or raises `ValueError` with the reason why it has none."""
    if (correction := fitted.model.correction(fitted.weights)) is not None:
        return correction
    if fitted.model.name != "nested_vae_plus":
        reason = f"{fitted.model.name} does not fit any. Use nested_vae_plus"
    elif len(fitted.model.problem.shape) > 1:
        reason = "images get none. To treat pixels as columns, flatten them"
    else:
        reason = "this one has none. Fit it with two or more domains, most of which have several rows"
    raise ValueError(f"This needs a model with offsets for its domains, and {reason}.")


def _effects(
    fitted: Fitted, vector: Vector, values: Any, domains: np.ndarray | None
) -> tuple[Any, np.ndarray]:
    """Returns the encoded rows, and what their domains added to the `vector`'s columns, in the user's units.

    Only this difference is decoded, so that a value which the encoding clipped stays whole.
    """
    correction, (x,) = correction_of(fitted), fitted.encode({"X": values}).values
    width, rows = len(vector.offset), np.arange(len(x))
    effects = np.empty((len(x), width), np.float32)
    for part in np.array_split(rows, min(x.size // _BLOCK_VALUES + 1, len(x))):
        before, effect = (
            each.reshape(len(part), -1)[:, :width].astype(float)
            for each in (x[part], correction.effects(x, part, domains))
        )
        effects[part] = vector.undo(before, before) - vector.undo(before - effect, before)
    return x, effects


def corrected_values(fitted: Fitted, values: Any, domains: np.ndarray | None) -> Any:
    """Returns the model's columns without the domains' effects, as a DataFrame if they were one.

    Empty cells stay empty, and columns that are not numbers stay as they are. Counts are log-normalised.
    """
    correction_of(fitted)
    (encoding,), kinds = fitted.encodings, fitted.encodings[0].column_kinds()
    if isinstance(encoding, Vector):
        numbers = np.asarray(numbers_of("X", values))
        numbers = log_normalised(numbers, encoding.target) if isinstance(encoding, Counts) else numbers
        effects = _effects(fitted, encoding, values, domains)[1].reshape(numbers.shape)
        found = np.subtract(numbers, effects, dtype=np.float32 if numbers.dtype in ("f2", "f4") else float)
        return (
            pd.DataFrame(found, values.index, values.columns) if isinstance(values, pd.DataFrame) else found
        )
    if not (names := [name for name, kind in kinds.items() if kind.startswith("number")]):
        raise ValueError("Only numbers can be corrected, and the model has no column of them.")
    vector, table = Vector(**encoding.measures), pd.DataFrame(values).copy()  # type: ignore[attr-defined]
    x, effects = _effects(fitted, vector, values, domains)
    own = column_names(table) if set(names) <= set(column_names(table)) else list(kinds)
    for place, name in enumerate(names):
        if not is_numeric(column := table.iloc[:, own.index(name)]):  # Such as "$5", which was encoded.
            measures = np.asarray(x)[:, : len(vector.offset)].astype(float)
            read = pd.Series(vector.undo(measures, measures)[:, place], table.index).mask(
                measures[:, place] == 0
            )
            column = pd.to_numeric(column, errors="coerce").fillna(read)
        table.isetitem(own.index(name), column.to_numpy(float, na_value=np.nan) - effects[:, place])
    return table if isinstance(values, pd.DataFrame) else table.to_numpy()


def merged(table: Any, found: Any, wanted: Sequence[str], fitted: Fitted) -> Any:
    """Returns all columns of the user's `table` in order. Those that the model lacks are not corrected."""
    if not (names := column_names(table)) or not len(wanted):
        return found
    places = pd.Index(wanted).get_indexer(names)
    known, (encoding,) = np.flatnonzero(places >= 0), fitted.encodings
    if isinstance(table, pd.DataFrame):
        parts = [
            table.iloc[:, places < 0],
            found.iloc[:, places[known]].set_axis(table.columns[known], axis=1),
        ]
        order = np.argsort(np.r_[np.flatnonzero(places < 0), known])
        return pd.concat(parts, axis=1).iloc[:, order]
    if len(known) == len(names):
        return found[:, places]
    whole = np.array(numbers_of("X", table.values), found.dtype)
    if isinstance(encoding, Counts):
        whole = log_normalised(whole, encoding.target, np.nansum(whole[:, known], axis=1))
    whole[:, known] = found[:, places[known]]
    return whole


def like(given: Any, values: Any, layer: str | None) -> Any:
    """Returns an array or a DataFrame of `values` in the kind of container that `given` is."""
    library = type(given).__module__.partition(".")[0]
    if is_anndata(given):
        cells = given.to_memory(copy=True) if given.isbacked else given.copy()
        if layer is None:
            cells.X = None  # Otherwise the values might be cast to the type of the old ones.
            cells.X = values
        else:
            (cells.layers if layer in cells.layers else cells.obsm)[layer] = values
        return cells
    if library == "polars":
        import polars

        numbers = values.select_dtypes("floating").items()
        return given.with_columns(polars.Series(name, x.to_numpy(), nan_to_null=True) for name, x in numbers)
    if library == "pyarrow":
        return type(given).from_pandas(values, preserve_index=False)
    if sparse.issparse(given):
        return type(given)(values)
    return np.ma.masked_invalid(values) if isinstance(given, np.ma.MaskedArray) else values
