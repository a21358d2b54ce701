"""What names the rows of tables, and joins several by it."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from experiments.harness.errors import UserFaults
from experiments.readers.table import FileTable
from experiments.readers.wanted import Wanted
from fit_jax.data.cells.category import loosely

_SAVED_INDEX = re.compile(r"unnamed: 0(\.\d+)*", re.IGNORECASE)


def saved_indexes(table: FileTable) -> list[str]:
    """Returns the names that pandas gave to an index which it had saved and then read as a column."""
    return [name for name in table.names if _SAVED_INDEX.fullmatch(name)]


def _counts(cells: np.ndarray, starts: Sequence[int]) -> bool:
    return any(all(cell == str(row) for row, cell in enumerate(cells, start)) for start in starts)


def _row_names(table: FileTable) -> str | None:
    """Returns the column of row names. Of several, the last is the oldest, and the others count rows."""
    columns = ([] if table.names[0] else [""]) + saved_indexes(table)
    whole = [name for name in columns if all(table.cells(name))]
    return min(whole[::-1], key=lambda name: _counts(table.cells(name), [0]), default=None)


def of_one(table: FileTable, wanted: Wanted, paths: str = "") -> np.ndarray:
    """Returns the column of ids, or else the row names, the column of `paths` or the rows' numbers."""
    if wanted.id or table.has("id"):
        return table.text(table.first_of("id", wanted.id or "id"))
    if (name := _row_names(table)) is not None:
        names = table.cells(name)
        if not (all(map(str.isdecimal, names)) if paths else _counts(names, [0])):
            return names.astype(str)
    return table.text(paths) if paths else np.arange(len(table))


def _columns(tables: Sequence[FileTable], wanted: Wanted) -> list[str]:
    """Row names stand in for ids, unless they only count the rows and so would pair them by position."""
    name, columns = wanted.id or "id", []
    for table in tables:
        own = None if wanted.id or table.has(name) else _row_names(table)
        columns.append(table.first_of("id", name) if own is None else own)
    counting = [c != name and _counts(t.cells(c), [0, 1]) for t, c in zip(tables, columns, strict=True)]
    if any(counting) and (all(counting) or name in columns):
        tables[counting.index(True)].first_of("id", name)
    return columns


def joined(tables: Sequence[FileTable], wanted: Wanted) -> tuple[np.ndarray, list[FileTable]]:
    """Returns the samples' ids, and each table with a row for each. A row that it lacks has the line −1.

    Samples are in the order of the table that has the first label, or else as they first appear.
    """
    faults, indexes, spellings = UserFaults(), [], dict[str, set[str]]()
    for table, column in zip(tables, columns := _columns(tables, wanted), strict=True):
        with faults.noted():
            indexes.append(ids := pd.Index(table.text(column), object))
            table.refuse({column: ids.duplicated()}, "is there twice", "Give each sample one row")
            twins = np.array([id_ not in spellings.get(loosely(id_), {id_}) for id_ in ids])
            for id_ in ids:
                spellings.setdefault(loosely(id_), set()).add(id_)
            table.refuse({column: twins}, "is spelled another way in another table", "Correct one")
    faults.refuse()
    labelled = [indexes[at] for at, table in enumerate(tables) if any(map(table.has, wanted.labels[:1]))]
    samples, aligned = pd.Index(pd.unique(np.concatenate(labelled[:1] or indexes)), object), []
    for table, column, ids in zip(tables, columns, indexes, strict=True):
        with faults.noted():
            table.refuse({column: ~ids.isin(samples)}, "has no label", "Add one, or remove the row")
        lines = np.append(table.frame.index, -1)[ids.get_indexer(samples)]
        aligned.append(replace(table, frame=table.frame.reindex(lines)))
    faults.refuse()
    return samples.to_numpy(str), aligned
