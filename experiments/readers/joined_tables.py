"""One table with groups of columns, or several that are joined by id."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, choices
from experiments.readers.images import is_image, read_images
from experiments.readers.source import Features, Source
from experiments.readers.tables import Table, key, read_table


def _group(table: Table, pattern: str) -> list[str]:
    """`Table.find`, or else the columns that start with the word, as audio_1 and audio2 do with `audio`."""
    starts = re.compile(re.escape(key(pattern)) + r"[\W\d_]")
    return table.matches(pattern) or [name for name in table.names if starts.match(key(name))]


class JoinedTables(Source):
    def __init__(self, paths: Sequence[Path], id_name: str, labels: Sequence[str], image_size: int) -> None:
        self._tables, self._id, self._size = [read_table(path) for path in paths], id_name or "id", image_size
        self._reserved = {key(name) for name in (self._id, *labels)}
        self.where = ", ".join(map(str, paths))
        several = len(paths) > 1
        stems = [table.path.stem for table in self._tables if self._own(table, table.names)]
        self.names = list(dict.fromkeys(stems * several + [n for t in self._tables for n in t.names if n]))
        self.defaults = {"modalities": stems} if several else {}
        first = self._tables[0]
        if several:
            self._join(next((table for table in self._tables if labels and table.has(labels[0])), None))
        else:
            self._rows = [np.arange(len(first.cells))]
            has_ids = id_name or first.has(self._id)
            self._ids = first.text(first.first_of("id", self._id)) if has_ids else self._rows[0]

    def _join(self, labelled: Table | None) -> None:
        """Samples are in the order of the `labelled` table, or else as they first appear."""
        columns = [pd.Index(table.text(table.first_of("id", self._id))) for table in self._tables]
        spellings: dict[str, set[str]] = {}
        for table, ids in zip(self._tables, columns, strict=True):
            table.refuse(ids.duplicated()[:, None], [self._id], "is there twice. Give each sample one row")
            plain = [re.sub(r"^0+(?=.)|\.0$", "", key(id_)) for id_ in ids]
            twins = [id_ not in spellings.get(p, {id_}) for id_, p in zip(ids, plain, strict=True)]
            table.refuse(np.array(twins)[:, None], [self._id], "is spelled another way in another table")
            for id_, spelling in zip(ids, plain, strict=True):
                spellings.setdefault(spelling, set()).add(id_)
        order = [
            ids for table, ids in zip(self._tables, columns, strict=True) if table is labelled
        ] or columns
        self._ids = pd.unique(np.concatenate(order)).astype(str)
        for table, ids in zip(self._tables, columns, strict=True):
            table.refuse(
                ~ids.isin(self._ids)[:, None], [self._id], "has no label. Add one, or remove the row"
            )
        self._rows = [ids.get_indexer(self._ids) for ids in columns]

    def ids(self) -> np.ndarray:
        return self._ids

    def labels(self, flag: str, name: str) -> np.ndarray:
        holders = [place for place, table in enumerate(self._tables) if table.has(name)]
        if not holders:
            raise UserError(f"--{flag}: {self.where} has no column '{name}'. {choices(name, self.names)}")
        labels = pd.Series(None, range(len(self._ids)), object)
        for table, rows in ((self._tables[place], self._rows[place]) for place in holders):
            own = pd.Series(table.values(name)[rows]).where(rows >= 0)
            differs = np.isin(
                np.arange(len(table.cells)), rows[labels.notna() & own.notna() & (labels != own)]
            )
            table.refuse(differs[:, None], [name], "differs from another table's value for that id")
            labels = labels.where(labels.notna(), own)
        if labels.isna().any():
            raise UserError(f"--{flag}: id {self._ids[labels.isna().argmax()]} has no '{name}'. Add it.")
        return np.array(labels.tolist())

    def features(self, flag: str, name: str, layout: Mapping[str, Any] | None = None) -> Features:
        """`name` is a table's, or `patterns` or `name=patterns`, with + between the patterns."""
        title, _, patterns = name.partition("=") if not self._holds(name) else (name, "", "")
        place, columns = self._columns(flag, title, patterns, (layout or {}).get("columns"))
        table, rows = self._tables[place], self._rows[place]
        if len(columns) == 1 and any(map(is_image, table.cells[:, table.place(columns[0])])):
            return self._images(title, table, columns[0], rows, layout)
        values = table.numbers(columns)
        empty = np.isnan(values)
        whole = empty.all(axis=1, keepdims=True) if flag == "modalities" else False
        cure = "Fill it, or leave the whole modality empty in that row" if flag == "modalities" else "Fill it"
        table.refuse(empty & ~np.array(whole), columns, f"is missing. {cure}")
        if flag != "modalities" and (rows < 0).any():
            raise UserError(f"{table.path} has no row for id {self._ids[rows.argmin()]}. Add it.")
        return Features(title, np.where(rows[:, None] < 0, np.nan, values[rows]), {"columns": columns})

    def _holds(self, name: str) -> bool:
        return any(table.has(name) for table in self._tables)

    def _own(self, table: Table, names: Sequence[str]) -> list[str]:
        """A first column without a name is pandas' or R's row index."""
        if "" in table.names[1:] and "" in names:
            column = table.names.index("", 1)
            if any(table.cells[:, column]):
                raise UserError(f"{table.path}: column {column + 1} has values but no name. Name it.")
        return [name for name in dict.fromkeys(names) if name and key(name) not in self._reserved]

    def _columns(
        self, flag: str, title: str, patterns: str, known: list[str] | None
    ) -> tuple[int, list[str]]:
        tables = list(enumerate(self._tables))
        named = [(place, table) for place, table in tables if key(table.path.stem) == key(title)]
        if known:
            place, table = max(named or tables, key=lambda pair: sum(map(pair[1].has, known)))
            if not named and sum(all(map(other.has, known)) for _, other in tables) > 1:
                raise UserError(f"Several tables have the columns of '{title}'. Name its file {title}.csv.")
            return place, [table.names[table.place(name)] for name in known]
        if named and not patterns and (len(tables) > 1 or not _group(named[0][1], title)):
            return named[0][0], self._own(named[0][1], named[0][1].names)
        wanted = [patterns or title] if self._holds(patterns or title) else (patterns or title).split("+")
        found = [(place, [_group(table, pattern) for pattern in wanted]) for place, table in tables]
        found = [(place, groups) for place, groups in found if all(groups)]
        if len(found) != 1:
            count = "several tables have" if found else f"{self.where} has no"
            raise UserError(f"--{flag}: {count} columns '{patterns or title}'. {choices(title, self.names)}")
        place, names = found[0][0], [name for group in found[0][1] for name in group]
        if not (columns := self._own(self._tables[place], names)):
            raise UserError(f"--{flag}: '{title}' is a label or an id. Leave it out.")
        return place, columns

    def _images(
        self, title: str, table: Table, column: str, rows: np.ndarray, layout: Mapping[str, Any] | None
    ) -> Features:
        paths = [table.path.parent / cell.replace("\\", "/") for cell in table.text(column)]
        absent = np.array([[not path.is_file()] for path in paths])
        table.refuse(absent, [column], "is no file. Paths start from the table's folder")
        if (rows < 0).any():
            raise UserError(f"{table.path} has no image for id {self._ids[rows.argmin()]}. Add it.")
        if not self._holds(self._id):
            self._ids = table.text(column)
        files = [(paths[row], paths[row].read_bytes()) for row in rows]
        values = read_images(files, self._size, (layout or {}).get("image"))
        return Features(title, values, {"columns": [column], "image": values.shape[1:]})
