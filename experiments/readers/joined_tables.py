"""One table with groups of columns, or several that are joined by id."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, choices, listed
from experiments.readers import numerals, row_ids
from experiments.readers.images import is_image, read_images
from experiments.readers.source import Features, Layout, Source, Wanted
from experiments.readers.table import FileTable
from experiments.readers.tables import stem
from fit_jax.data.columns import chosen, key, matching


class JoinedTables(Source):
    typed = False

    def __init__(self, tables: Sequence[FileTable], wanted: Wanted) -> None:
        self._tables, self._wanted, self._reserved = tables, wanted, set(map(key, wanted.reserved))
        self.where = ", ".join(str(table.path) for table in tables)
        for table in tables:
            _require_header(table, wanted)
        several = len(tables) > 1
        stems = [stem(table.path) for table in tables if several and self._own(table, table.names)]
        self.names = list(dict.fromkeys(stems + [name for table in tables for name in table.names if name]))
        self.defaults = {"modalities": stems} if several else {}
        self._ids: np.ndarray | None = None
        self._rows = [np.arange(len(tables[0]))]
        if several:
            self._ids, self._rows = row_ids.joined(tables, wanted)

    def ids(self) -> np.ndarray:
        if self._ids is None:
            self._ids = row_ids.of_one(self._tables[0], self._wanted)
        return self._ids

    def check(self) -> None:
        self.ids()

    def holds(self, name: str) -> bool:
        return any(table.has(name) for table in self._tables)

    def labels(self, flag: str, name: str) -> np.ndarray:
        return self._labels(flag, name, FileTable.values)

    def text(self, flag: str, name: str) -> np.ndarray:
        return self._labels(flag, name, FileTable.text)

    def partial_labels(self, flag: str, name: str) -> np.ndarray:
        if self.holds(name) and ((cells := self._labels(flag, name, FileTable.cells)) == "").any():
            return cells
        return self.labels_or_part(flag, name)

    def _labels(self, flag: str, name: str, read: Callable[[FileTable, str], np.ndarray]) -> np.ndarray:
        if not self.holds(name):
            raise UserError(f"--{flag}: {self.where} has no column '{name}'. {choices(name, self.names)}")
        labels = pd.Series(None, range(len(self._rows[0])), object)
        for table, rows in zip(self._tables, self._rows, strict=True):
            if table.has(name):
                own = pd.Series(read(table, name)[rows]).where(rows >= 0)
                differs = np.isin(np.arange(len(table)), rows[labels.notna() & own.notna() & (labels != own)])
                table.refuse({name: differs}, "differs from another table's value for that id", "Correct one")
                labels = labels.where(labels.notna(), own)
        if labels.isna().any():
            raise UserError(f"--{flag}: id {self.ids()[labels.isna().argmax()]} has no '{name}'. Add it.")
        return np.array(labels.tolist())

    def features(self, flag: str, name: str, layout: Layout | None = None) -> Features:
        """`name` is a table's, or `patterns` or `name=patterns`, with + between the patterns."""
        title, layout = self._parsed(name)[0], layout or {}
        place, columns = self._known(title, layout) if layout.get("columns") else self._columns(flag, name)
        table, rows = self._tables[place], self._rows[place]
        own = {"columns": columns} | ({"file": True} if len(self._tables) > 1 else {})
        declared = self._declared(title, columns)
        paths = [name for name in columns if name not in declared and _holds_images(table, name)]
        if "image" in layout or (paths and not layout):
            if len(columns) > 1:
                cure = f"Give it alone, or add +not:{paths[0]}."
                raise UserError(f"--{flag}: '{paths[0]}' holds paths of images. {cure}")
            return self._images(title, table, columns[0], rows, layout, own)
        if flag != "modalities" and (rows < 0).any():
            raise UserError(f"{table.path} has no row for id {self.ids()[rows.argmin()]}. Add it.")
        text = {table.names[table.place(column)] for column in layout.get("text", ())} if layout else None
        cells = table.typed(columns, text, declared)
        as_text = [column for column in columns if cells[column].dtype == object]
        if not as_text and "text" not in layout:
            values = np.where(rows[:, None] < 0, np.nan, np.stack(list(cells.values()), axis=1)[rows])
            empty = np.isnan(values)
            if layout or (empty == empty[:, :1]).all():
                return Features(title, values, own)
        # A model knows the columns as training spelled them, and a message names a row by the index.
        frame = pd.DataFrame(cells).reindex(rows).set_axis(layout.get("columns", columns), axis=1)
        frame.index = np.where(rows < 0, 0, table.lines[rows])
        return Features(title, frame, own | {"text": as_text})

    def lacks(self, name: str, layout: Layout) -> bool:
        stems = {key(stem(table.path)) for table in self._tables}
        apart = layout.get("file") or len(stems) > 1 or stems <= set(map(key, self._wanted.inputs))
        if not apart or key(name) in stems:
            return False
        known = layout.get("columns") or matching(self.names, name)
        return not any(table.has(column) for table in self._free(name, known) for column in known)

    def _free(self, title: str, known: Sequence[str]) -> list[FileTable]:
        """Returns the tables, but for those named after another modality whose columns have such names."""
        others = {
            key(name)
            for name, layout in self._wanted.inputs.items()
            if name != title and layout and set(known) & set(layout.get("columns", ()))
        }
        return [table for table in self._tables if key(stem(table.path)) not in others]

    def _declared(self, title: str, columns: Sequence[str]) -> set[str]:
        keys = set(map(key, self._wanted.text))
        whole = key(title) in keys and not self.holds(title)
        return {column for column in columns if whole or key(column) in keys}

    def _parsed(self, name: str) -> tuple[str, str]:
        title, _, patterns = (name, "", "") if self.holds(name) else name.partition("=")
        return title, patterns

    def _own(self, table: FileTable, names: Sequence[str], asked: Sequence[str] = ()) -> list[str]:
        """Leaves out the labels, the ids, and an index that pandas or R saved, unless it is `asked` for."""
        if "" in table.names[1:] and "" in names:
            column = table.names.index("", 1)
            if any(table.columns[column]):
                raise UserError(f"{table.path}: column {column + 1} has values but no name. Name it.")
        indexes = row_ids.saved_indexes(table)
        left_out = self._reserved | set(map(key, indexes)) - set(map(key, asked))
        if key(table.plain_names[0]) in self._reserved:
            left_out.add(key(table.names[0]))
        return [name for name in dict.fromkeys(names) if name and key(name) not in left_out]

    def _named(self, title: str) -> list[FileTable]:
        return [table for table in self._tables if key(stem(table.path)) == key(title)]

    def _place(self, table: FileTable) -> int:
        return next(place for place, other in enumerate(self._tables) if other is table)

    def _known(self, title: str, layout: Layout) -> tuple[int, list[str]]:
        """Finds the columns that a model was trained on."""
        known = layout["columns"]
        tables = self._named(title) or self._free(title, known) or self._tables
        if not self._named(title) and sum(all(map(table.has, known)) for table in tables) > 1:
            raise UserError(f"Several tables have the columns of '{title}'. Name its file {title}.csv.")
        table = max(tables, key=lambda table: sum(map(table.has, known)))
        if absent := [f"'{name}'" for name in known if not table.has(name)]:
            raise UserError(f"{table.path} has no column {listed(absent)}, which '{title}' was trained on.")
        return self._place(table), [table.names[table.place(name)] for name in known]

    def _columns(self, flag: str, name: str) -> tuple[int, list[str]]:
        title, patterns = self._parsed(name)
        named = self._named(title)
        if named and not patterns and (len(self._tables) > 1 or not matching(named[0].names, title)):
            return self._place(named[0]), _distinct(named[0], self._own(named[0], named[0].names))
        found = [(table, names) for table in self._tables if (names := self._chosen(table, name))]
        if len(found) > 1 and "rest:" in patterns:
            found = [(table, names) for table, names in found if self._own(table, names)]
        if len(found) != 1:
            count = "several tables have" if found else f"{self.where} has no"
            hint = choices(patterns or title, self.names)
            raise UserError(f"--{flag}: {count} columns '{patterns or title}'. {hint}")
        table, names = found[0]
        if not (columns := self._own(table, names, self._terms(name))):
            raise UserError(f"--{flag}: '{title}' is a label or an id. Leave it out.")
        return self._place(table), columns if re.search("(case|rest):", name) else _distinct(table, columns)

    def _terms(self, name: str) -> list[str]:
        patterns = self._parsed(name)[1] or self._parsed(name)[0]
        return [patterns] if self.holds(patterns) else patterns.split("+")

    def _chosen(self, table: FileTable, name: str) -> list[str]:
        """Returns the columns of one table that an input's patterns choose."""
        groups = {other: self._terms(other) for other in (*self._wanted.inputs, name)}
        if len(self._tables) > 1:
            groups |= {other: ["*"] for other in groups if key(other) == key(stem(table.path))}
        found = chosen(table.names, groups)[name]
        if table.plain_names == table.names:
            return found
        plain = chosen(table.plain_names, groups)[name]
        return [table.names[0] if each == table.plain_names[0] else each for each in plain] or found

    def _images(
        self, title: str, table: FileTable, column: str, rows: np.ndarray, known: Layout, own: Layout
    ) -> Features:
        paths = [table.path.parent / cell.replace("\\", "/") for cell in table.text(column)]
        absent = np.array([not path.is_file() for path in paths])
        table.refuse({column: absent}, "is not a file", "Paths start from the table's folder")
        if (rows < 0).any():
            raise UserError(f"{table.path} has no image for id {self.ids()[rows.argmin()]}. Add it.")
        if len(self._tables) == 1:
            self._ids = row_ids.of_one(table, self._wanted, column)
        files = [(paths[row], paths[row].read_bytes()) for row in rows]
        values, layout = read_images(files, self._wanted, known)
        return Features(title, values, {**own, **layout})


def _require_header(table: FileTable, wanted: Wanted) -> None:
    """Numbers may be names, as wavelengths are, if a name that the command asks for stands beside them."""
    counted = [name for name in table.names if name.isdecimal()]
    numeric = any(map(numerals.is_fraction, table.names)) or len(set(counted)) < len(counted)
    if numeric and table.names[0] and not any(map(table.has, [*wanted.reserved, *wanted.known_columns])):
        raise UserError(
            f"{table.path}, row {max(table.lines[0] - 1, 1)}: these are numbers, not names, and none is "
            f"'{wanted.reserved[-1]}'. Give the table a header with that column."
        )


def _distinct(table: FileTable, columns: list[str]) -> list[str]:
    counts = Counter(map(key, columns))
    if twins := [name for name in columns if counts[key(name)] > 1]:
        raise UserError(
            f"{table.path} has {counts[key(twins[0])]} columns named '{twins[0]}', in any letter case. "
            "Rename all but one, or tell them apart with case:PATTERN."
        )
    return columns


def _holds_images(table: FileTable, name: str) -> bool:
    """Returns whether a column has paths of images. A sentence may end in `.png` too."""
    column = table.columns[table.place(name)]
    if not isinstance(column[0], str) or not re.search(r"\.[A-Za-z]", "".join(column)):
        return False
    paths = [cell for cell in column if is_image(cell)]
    return 2 * len(paths) > sum(map(bool, column)) or any(
        os.path.isfile(table.path.parent / cell.replace("\\", "/")) for cell in paths
    )
