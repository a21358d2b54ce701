"""Finds the modalities in what an estimator is given: a dictionary, or one table with groups of columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_consistent_length

from mrlns_jax.frames import Frames
from sweep_jax.blocks import per_row

Layouts = dict[str, dict[str, Any]]  # for each modality its `columns` by name and `positions`, where known


def _names(table: Any) -> list[str]:
    names = list(getattr(table, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []


def _positions(modality: str, group: Any, names: list[str], width: int) -> list[int]:
    if isinstance(group, slice):
        found = list(range(width)[group])
    else:
        places = {name: place for place, name in enumerate(names)} | {place: place for place in range(width)}
        wanted = np.atleast_1d(group).tolist()
        if odd := [column for column in wanted if column not in places or isinstance(column, bool)]:
            raise ValueError(f"modalities: X has no column {odd[0]!r}, which '{modality}' names.")
        found = [places[column] for column in wanted]
    if not found:
        raise ValueError(f"modalities: '{modality}' has no column.")
    return found


def _is_frame(table: Any) -> bool:
    return hasattr(table, "iloc")


def as_table(table: Any) -> Any:
    return table if _is_frame(table) else check_array(table, ensure_all_finite="allow-nan")


def layouts_of(data: Any, groups: Mapping[str, Any] | None) -> Layouts:
    """Without `groups`, a table is one modality."""
    if isinstance(data, Mapping):
        if groups is not None or not data:
            raise ValueError(
                "Give X as a dictionary of modalities, or one table with `modalities`; not both."
            )
        return {str(name): {"columns": _names(values)} for name, values in data.items()}
    if not (groups is None or (isinstance(groups, Mapping) and groups)):
        raise ValueError(f"modalities must be a dictionary from names to columns, not {groups!r}.")
    names, width = _names(data), data.shape[1]
    places = {
        str(m): _positions(m, group, names, width) for m, group in (groups or {"x": slice(None)}).items()
    }
    return {m: {"positions": at, "columns": [names[i] for i in at if names]} for m, at in places.items()}


def _selected(name: str, table: Any, layout: Mapping[str, Any], whole: bool) -> Any:
    """Columns are matched by name where both sides have names."""
    if layout.get("columns") and _names(table):
        if lacking := [column for column in layout["columns"] if column not in table.columns]:
            raise ValueError(f"X has no column {lacking[0]!r}, which '{name}' was trained on.")
        return table[layout["columns"]]
    if not whole:
        return table
    if "positions" not in layout:
        raise ValueError(f"Give X as a dictionary with the modality '{name}', as in training.")
    return (table.iloc if _is_frame(table) else table)[:, layout["positions"]]


def _numbers(name: str, values: Any) -> np.ndarray | Frames:
    if isinstance(values, Frames):
        frames, lengths = (
            check_array(values.values, dtype=np.float32, allow_nd=True),
            np.asarray(values.lengths),
        )
        if (
            frames.ndim != 3
            or lengths.shape != frames.shape[:1]
            or not np.isin(lengths, range(frames.shape[1] + 1)).all()
        ):
            raise ValueError(f"'{name}' needs N×T×D values, and N lengths from 0 to T.")
        return Frames(frames.copy(), lengths.astype(np.int32))
    array = check_array(
        values, ensure_all_finite="allow-nan", allow_nd=True, ensure_2d=False, input_name=name
    )
    gaps = per_row(lambda block: np.isnan(block.reshape(len(block), -1)).mean(axis=1), array)
    if (partial := (gaps > 0) & (gaps < 1)).any():
        raise ValueError(
            f"'{name}' has NaN in part of row {partial.argmax()}. Impute it, or make the whole row NaN if "
            "the modality is missing."
        )
    return array


def modalities_of(data: Any, layouts: Layouts) -> list[Any]:
    """Each modality's numbers. A row of NaN stands for a sample that lacks it."""
    if isinstance(data, Mapping):
        data = {str(name): values for name, values in data.items()}
        if lacking := [name for name in layouts if name not in data]:
            raise ValueError(f"X lacks the modality '{lacking[0]}'. If it is missing, give rows of NaN.")
    whole = not isinstance(data, Mapping)
    found = [
        _numbers(m, _selected(m, data if whole else data[m], layout, whole)) for m, layout in layouts.items()
    ]
    check_consistent_length(*(x.values if isinstance(x, Frames) else x for x in found))
    absent = [
        x.lengths == 0 if isinstance(x, Frames) else np.isnan(x.reshape(len(x), -1)[:, 0]) for x in found
    ]
    if (empty := np.all(absent, axis=0)).any():
        raise ValueError(f"Row {empty.argmax()} is NaN in every modality. Remove it.")
    return found
