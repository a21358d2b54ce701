"""Finds each modality's columns in what an estimator is given, in training and again in new rows."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fit_jax.data.columns import chosen, matching
from fit_jax.data.faults import Faults, listed
from fit_jax.data.names import column_names, columns_at, with_columns
from fit_jax.data.views import Views

# For each input its `columns` by name and their `positions`, where known.
Layouts = Mapping[str, Mapping[str, Any]]

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")


def saved_indexes(table: Any) -> list[str]:
    """Returns the columns in which `to_csv` saved an index, and warns that they are no features."""
    if found := [name for name in column_names(table) if _SAVED_INDEX.fullmatch(name)]:
        warnings.warn(f"{listed(found)} is a saved index, so it is left out of the features.", stacklevel=3)
    return found


def _entries(group: Any) -> list[Any]:
    return [group] if isinstance(group, slice | str) else np.atleast_1d(np.array(group, object)).tolist()


def _places(table: Any, groups: Mapping[str, Any]) -> dict[Any, int]:
    """Returns the position that each name or number stands for."""
    places: dict[Any, int] = {place: place for place in range(table.shape[1])}
    own = {name: place for place, name in enumerate(getattr(table, "columns", ()))}
    numbers = [n for group in groups.values() for n in _entries(group) if not isinstance(n, slice | str)]
    if numbers and all(number in own for number in numbers):
        if all(number in places for number in numbers) and any(own[number] != number for number in numbers):
            raise ValueError(
                "modalities: the numbers may be positions from 0 or names of columns of X. Write names as "
                "text, as in '7', or give X as an array."
            )
        places = own
    return {name: place for place, name in enumerate(column_names(table))} | places


def _positions(table: Any, entry: Any, places: Mapping[Any, int]) -> list[int]:
    """Returns the columns that a slice, a name, a position or a pattern chooses."""
    if isinstance(entry, slice):
        ends = [end for end in (entry.start, entry.stop) if end is not None]
        if any(isinstance(end, str) for end in ends):
            if not all(isinstance(end, str) and end in places for end in ends):
                return []
            entry = table.columns.slice_indexer(entry.start, entry.stop, entry.step)
        return list(range(table.shape[1])[entry])
    if entry in places and not isinstance(entry, bool | np.bool_):
        return [places[entry]]
    return [places[name] for name in matching(column_names(table), entry)] if isinstance(entry, str) else []


def _spelled_out(table: Any, groups: Mapping[str, Any], places: Mapping[Any, int]) -> dict[str, Any]:
    """Replaces each group that has `rest:` or `not:` by its columns, which depend on the other entries."""

    def is_relative(entry: Any) -> bool:
        return isinstance(entry, str) and entry not in places and entry.startswith(("rest:", "not:"))

    names, entries = column_names(table), {name: _entries(group) for name, group in groups.items()}
    relative = [name for name, own in entries.items() if any(map(is_relative, own))]
    if not (names and relative):
        return dict(groups)
    patterns: dict[str, list[str]] = {name: [] for name in groups}
    for name, own in entries.items():
        for entry in own:
            found = [] if is_relative(entry) else [names[at] for at in _positions(table, entry, places)]
            patterns[name] += found or [str(entry)]
    columns = chosen(names, patterns)
    return dict(groups) | {name: columns[name] for name in relative}


def layouts_of(data: Any, groups: Mapping[str, Any] | None) -> Layouts:
    """Returns where each modality lies in `data`. Without `groups` of columns, a table is one modality."""
    if isinstance(data, Views):
        if groups is not None:
            raise ValueError("Give X as a dictionary of modalities or a table with `modalities`, not both.")
        unused = {name: saved_indexes(values) for name, values in data.modalities.items()}
        return {m: {"columns": [n for n in column_names(data[m]) if n not in unused[m]]} for m in unused}
    if not (groups is None or (isinstance(groups, Mapping) and groups)):
        raise ValueError(f"modalities must be a dictionary from names to columns, not {groups!r}.")
    names, groups = column_names(data), groups or {"x": slice(None)}
    places, faults, layouts = _places(data, groups), Faults(), {}
    for modality, group in _spelled_out(data, groups, places).items():
        at, entries = [], _entries(group)
        for entry in entries:
            if not (found := _positions(data, entry, places)):
                faults.append(f"modalities: X has no column {entry!r}, which '{modality}' names.")
            if len(found) > 1 and names:
                indexes = saved_indexes(pd.DataFrame(columns=[names[place] for place in found]))
                found = [place for place in found if names[place] not in indexes]
            at += found
        if not entries:
            faults.append(f"modalities: '{modality}' has no column.")
        layouts[str(modality)] = {"positions": at, "columns": [names[place] for place in at if names]}
    faults.refuse()
    return layouts


def selected(name: str, data: Any, layout: Mapping[str, Any]) -> Any:
    """Returns one modality's values. Columns are matched by name where both sides have names."""
    if isinstance(data, Views) and name not in data.modalities:
        raise ValueError(f"X lacks the modality '{name}'. If it is missing, give rows of NaN.")
    table = data[name] if isinstance(data, Views) else data
    if isinstance(data, Views) or (layout.get("columns") and column_names(table)):
        return with_columns(table, layout.get("columns", ()), f"'{name}'" if table is not data else "X")
    if "positions" not in layout:
        raise ValueError(f"Give X as a dictionary with the modality '{name}', as in training.")
    if isinstance(table, pd.DataFrame) and layout["columns"] and all(map(str.isdecimal, layout["columns"])):
        return with_columns(table, layout["columns"])
    return columns_at(with_columns(table, ()), layout["positions"])
