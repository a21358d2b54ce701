"""Finds the table and the columns that an input's name or patterns mean."""

import re
from collections import Counter
from collections.abc import Sequence

from experiments.harness.errors import UserError, choices, listed
from experiments.readers.row_ids import saved_indexes
from experiments.readers.table import FileTable
from experiments.readers.tables import stem
from experiments.readers.wanted import Layout, Wanted
from fit_jax.data.columns import chosen, key, matching


class ColumnChoice:
    """An input is a table's name, or `patterns` or `name=patterns`, with + between the patterns."""

    def __init__(self, tables: Sequence[FileTable], wanted: Wanted) -> None:
        self._tables, self._wanted = tables, wanted

    def stems(self) -> list[str]:
        """Returns the names of the tables that have features, if there are several tables."""
        return [stem(t.path) for t in self._tables if len(self._tables) > 1 and self._features(t, t.names)]

    def parsed(self, name: str) -> tuple[str, list[str]]:
        """Returns the input's title and its patterns."""
        title, _, patterns = (name, "", "") if self._holds(name) else name.partition("=")
        patterns = (patterns or title).removeprefix("# ")
        return title, [patterns] if self._holds(patterns) else patterns.split("+")

    def columns(self, flag: str, name: str) -> tuple[FileTable, list[str]]:
        title, patterns = self.parsed(name)
        named = self._named(title)
        if named and title == name and (len(self._tables) > 1 or not matching(named[0].names, title)):
            return named[0], _distinct(named[0], self._features(named[0], named[0].names))
        found = [(table, columns) for table in self._tables if (columns := self._chosen(table, name))]
        if len(found) > 1 and "rest:" in name:
            found = [(table, columns) for table, columns in found if self._features(table, columns)]
        if len(found) != 1:
            where = ", ".join(str(table.path) for table in self._tables)
            names = [*self.stems(), *(each for table in self._tables for each in table.names if each)]
            count, asked = "several tables have" if found else f"{where} has no", "+".join(patterns)
            raise UserError(f"--{flag}: {count} columns '{asked}'. {choices(asked, names)}")
        if not (columns := self._features(*found[0], patterns)):
            raise UserError(f"--{flag}: '{title}' is a label or an id. Leave it out.")
        return found[0][0], columns if re.search("(case|rest):", name) else _distinct(found[0][0], columns)

    def trained_on(self, title: str, known: Sequence[str]) -> FileTable:
        """Returns the table that has the columns which a model was trained on."""
        tables = self._named(title) or self._free(title, known) or self._tables
        if not self._named(title) and sum(all(map(table.has, known)) for table in tables) > 1:
            raise UserError(f"Several tables have the columns of '{title}'. Name its file {title}.csv.")
        table = max(tables, key=lambda table: sum(map(table.has, known)))
        if absent := [f"'{name}'" for name in known if not table.has(name)]:
            raise UserError(f"{table.path} has no column {listed(absent)}, which '{title}' was trained on.")
        return table

    def lacks(self, name: str, layout: Layout) -> bool:
        """Returns whether a modality of a trained model had a table of its own, which is not given now."""
        stems = {key(stem(table.path)) for table in self._tables}
        apart = layout.get("file") or len(stems) > 1 or stems <= set(map(key, self._wanted.inputs))
        if not apart or key(name) in stems:
            return False
        known = layout.get("columns") or [each for t in self._tables for each in matching(t.names, name)]
        return not any(table.has(column) for table in self._free(name, known) for column in known)

    def _holds(self, name: str) -> bool:
        return any(table.has(name) for table in self._tables)

    def _named(self, title: str) -> list[FileTable]:
        return [table for table in self._tables if key(stem(table.path)) == key(title)]

    def _free(self, title: str, known: Sequence[str]) -> list[FileTable]:
        """Returns the tables, but for those named after another modality whose columns have such names."""
        layouts = self._wanted.inputs.items()
        others = {key(n) for n, own in layouts if n != title and own and {*known} & {*own.get("columns", ())}}
        return [table for table in self._tables if key(stem(table.path)) not in others]

    def _features(self, table: FileTable, names: Sequence[str], asked: Sequence[str] = ()) -> list[str]:
        """Leaves out the labels, the ids, and an index that pandas or R saved, unless it is `asked` for."""
        for place, name in enumerate(table.names if "" in names else ()):
            if place and not name and table.frame.iloc[:, place].notna().any():
                raise UserError(f"{table.path}: column {place + 1} has values but no name. Name it.")
        left_out = set(map(key, [*self._wanted.reserved, *set(saved_indexes(table)) - set(asked)]))
        return [name for name in dict.fromkeys(names) if name and key(name) not in left_out]

    def _chosen(self, table: FileTable, name: str) -> list[str]:
        groups = {other: self.parsed(other)[1] for other in (*self._wanted.inputs, name)}
        if len(self._tables) > 1:
            groups |= {other: ["*"] for other in groups if key(other) == key(stem(table.path))}
        return chosen(table.names, groups)[name]


def _distinct(table: FileTable, columns: list[str]) -> list[str]:
    counts = Counter(map(key, columns))
    if twins := [name for name in columns if counts[key(name)] > 1]:
        raise UserError(
            f"{table.path} has {counts[key(twins[0])]} columns named '{twins[0]}', in any letter case. "
            "Rename all but one, or tell them apart with case:PATTERN."
        )
    return columns
