"""A user's own data, whatever its format: tables and arrays, with a row for each sample."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, as_user_error, choices
from experiments.readers import labelled, row_ids
from experiments.readers.choice import ColumnChoice
from experiments.readers.table import FileTable
from experiments.readers.table_labels import table_labels
from experiments.readers.wanted import PART, Layout, Wanted, whole_of
from fit_jax.data.cells.paths import FILE_KINDS, filled, kind_of_paths
from fit_jax.data.columns import key
from fit_jax.data.forms import row_count, taken
from fit_jax.data.names import column_names, with_columns


class Features(NamedTuple):
    """`values` are N×… numbers, a sparse matrix, or a DataFrame of the cells as the file has them.

    `layout`, in JSON's types, is what it takes to read new rows in the same form.
    """

    name: str
    values: Any
    layout: Layout


class Array(NamedTuple):
    """An array of a file, which `load` reads when it is asked for."""

    name: str
    path: Path
    load: Callable[[], Any]
    whole_file: bool = False
    layout: Layout | None = None


class Source:
    """Gives features and labels by name. Tables are joined by id, and arrays go row by row with one table.

    Attributes:
        tables: Each with a row for each sample.
        where: The data's name in messages.
        names: What can be asked for.
        defaults: The names that the format implies for flags that are not given.
    """

    def __init__(
        self, wanted: Wanted, tables: Sequence[FileTable], arrays: Sequence[Array] = (), **defaults: list[str]
    ) -> None:
        self.tables, self._ids = tables, np.array([])
        if len(tables) > 1:
            self._ids, self.tables = row_ids.joined(tables, wanted)
        self.wanted, self._arrays, stems = wanted, arrays, ColumnChoice(tables, wanted).stems()
        self.where = ", ".join(map(str, dict.fromkeys([a.path for a in arrays] + [t.path for t in tables])))
        names = [array.name for array in arrays] + stems + [name for table in tables for name in table.names]
        self.names = list(filter(None, dict.fromkeys(names)))
        self.defaults = defaults or {"modalities": stems}
        self._lengths = {str(table.path): len(table) for table in self.tables[:1]}
        self._kept: np.ndarray | None = None
        self._paths = ""  # the column of files, which names the rows if nothing else does

    def holds(self, name: str) -> bool:
        return bool(self._array("", name)) or any(table.has(name) for table in self.tables)

    def lacks(self, name: str, layout: Layout) -> bool:
        """Returns whether a modality of a trained model had a file of its own, which is not given now."""
        if any(array.whole_file for array in self._arrays) and not (self.tables and layout.get("columns")):
            return not self.holds(name)
        choice = ColumnChoice(self.tables, self.wanted)
        return bool(self.tables) and not self._array("", name) and choice.lacks(name, layout)

    def check(self) -> None:
        """Refuses faults that reading the features and labels does not reveal."""
        for table in self.tables:
            table.refuse()
        if self.wanted.id or self.holds("id"):
            self.ids()

    def ids(self) -> np.ndarray:
        """Returns what names each sample in `--output`."""
        name = self.wanted.id or "id"
        found = [self._loaded(array).ravel() for array in self._arrays if key(array.name) == key(name)]
        if len(self._ids):
            found = [self._ids]
        elif self.tables and (self.tables[0].has(name) or not found):
            found.append(row_ids.of_one(self.tables[0], self.wanted, self._paths))
        elif not found:
            found = [self.labels("id", name) if self.wanted.id else np.arange(max(self._lengths.values()))]
        if any(not np.array_equal(ids.astype(str), found[0].astype(str)) for ids in found[1:]):
            raise UserError(f"The rows of {self.where} differ in '{name}'. Put them in the same order.")
        return found[0]

    def drop_unlabelled(self, names: Sequence[str]) -> None:
        """Leaves out the samples that lack one of these labels in a table."""
        marks = [t.cells(n, "missing") != "" for n in map(whole_of, names) for t in self.tables if t.has(n)]
        if marks and len(kept := np.flatnonzero(np.all(marks, axis=0))):
            self.tables = [replace(table, frame=table.frame.iloc[kept]) for table in self.tables]
            self._kept, self._ids = kept, self._ids[kept] if len(self._ids) else self._ids

    def labels(self, flag: str, name: str, partial: bool = False) -> np.ndarray:
        """Returns a number or text for each sample. If they are `partial`, some may be NaN or empty text."""
        array, tables = self._array(flag, name), [table for table in self.tables if table.has(name)]
        if not tables:
            if not array:
                raise UserError(f"--{flag}: {self.where} has no '{name}'. {choices(name, self.names)}")
            return labelled.one_per_row(flag, name, self._loaded(array), partial)
        first = self._whole(max(tables, key=lambda table: np.sum(table.frame.index >= 0)))
        for other in (table for table in tables if table is not first):
            differs = (other.frame.index >= 0) & (other.cells(name) != first.cells(name))
            other.refuse({name: differs}, "differs from another table's value for that id", "Correct one")
        return table_labels(first, flag, name, self.wanted, partial)

    def labels_or_part(self, flag: str, name: str, partial: bool = False) -> np.ndarray:
        """Returns labels, or a part of each: `NAME:before:TEXT`, `NAME:after:TEXT` or `NAME:match:REGEX`."""
        if self.holds(name) or not (part := PART.fullmatch(name)):
            return self.labels(flag, name, partial)
        whole, how, text = part.groups()
        rule = {"before": f"^(.*?){re.escape(text)}", "after": f"{re.escape(text)}(.*)"}.get(how, text)
        try:
            pattern = re.compile(rule)
        except re.error as error:
            raise UserError(f"--{flag}: '{text}' is no regular expression ({error}). Correct it.") from error
        codes, distinct = pd.factorize(self.labels("id", whole).astype(str))
        parts = [found and found[min(1, pattern.groups)] for found in map(pattern.search, distinct)]
        if not all(parts):
            odd = next(cell for cell, found in zip(distinct, parts, strict=True) if not found)
            raise UserError(f"--{flag}: '{odd}' in '{whole}' has no part for {how}:{text}. Correct either.")
        return np.array(parts)[codes]

    def features(self, flag: str, name: str, layout: Layout | None = None) -> Features:
        """With a `layout`, as training had them. A row is all NaN where a sample lacks them."""
        known = (layout or {}).get("columns")
        files = next(
            (k for k in FILE_KINDS if k in (layout or {}) and self.defaults.get("inputs") == [k]), ""
        )
        if array := self._array(flag, files or name):
            values = self._loaded(array)
            if files and known and isinstance(values, pd.DataFrame):  # Training had a table of the paths.
                values = values.set_axis(known, axis=1)
            names = known or column_names(values)
            with as_user_error("--data: "):
                values = values if files else with_columns(values, names, f"'{name}' of {array.path}")
            return Features(name, values, array.layout or ({"columns": names} if names else {}))
        if not self.tables:
            raise UserError(f"--{flag}: {self.where} has no array '{name}'. {choices(name, self.names)}")
        choice = ColumnChoice(self.tables, self.wanted)
        title = choice.parsed(name)[0]
        table, columns = (choice.trained_on(title, known), known) if known else choice.columns(flag, name)
        frame = (table if flag == "modalities" else self._whole(table)).frame
        frame = frame.iloc[:, list(map(table.place, columns))]
        frame = frame.set_axis(known or frame.columns, axis=1)  # A model knows them as training spelled them.
        own = {"columns": list(frame.columns), "file": len(self.tables) > 1}
        declared = {key(name): kind for name, kind in self.wanted.kinds.items() if kind != "table"}
        for place in np.flatnonzero([dtype.kind == "O" for dtype in frame.dtypes]):
            kind, cells = declared.get(key(columns[place])) or declared.get(key(title)), frame.iloc[:, place]
            if (kind := kind.partition(":")[0] if kind else kind_of_paths(cells)) in FILE_KINDS:
                frame.isetitem(place, _from_its_folder(table, columns[place], cells))
                if len(columns) == 1:
                    self._paths = columns[0] if filled(cells).all() else self._paths
                    own |= self.wanted.layout_of_files(kind)
        return Features(title, frame, own)

    def _array(self, flag: str, name: str) -> Array | None:
        found = [array for array in self._arrays if key(array.name) == key(name)]
        paths = dict.fromkeys([*(a.path for a in found), *(t.path for t in self.tables if t.has(name))])
        if flag not in ("", "id") and found and len(paths) > 1:
            raise UserError(f"--{flag}: {' and '.join(map(str, paths))} both have '{name}'. Rename one.")
        return max(found, key=lambda array: array.name == name, default=None)

    def _loaded(self, array: Array) -> Any:
        where = str(array.path) if array.whole_file else f"'{array.name}'"
        self._lengths[where] = row_count(values := array.load())
        if len(set(self._lengths.values())) > 1:
            lengths = ", ".join(f"{where} has {length:,}" for where, length in self._lengths.items())
            raise UserError(
                f"The rows of {self.where} differ in number: {lengths}. Each needs one row per sample."
            )
        return values if self._kept is None else taken(values, self._kept)

    def _whole(self, table: FileTable) -> FileTable:
        if (absent := table.frame.index < 0).any():
            raise UserError(f"{table.path} has no row for id {self.ids()[absent][0]}. Add it.")
        return table


def _from_its_folder(table: FileTable, name: str, cells: pd.Series) -> pd.Series:
    """Returns a column's paths, which start from the table's folder."""
    paths = [table.path.parent / str(cell).strip().replace("\\", "/") for cell in cells]
    absent = filled(cells) & [not os.path.isfile(path) for path in paths]
    table.refuse({name: absent}, "is not a file", "Paths start from the table's folder")
    return pd.Series(map(str, paths), cells.index, object).where(filled(cells))
