"""A DataFrame of mixed columns, any of which may have empty cells."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.cells import registry
from fit_jax.data.cells.base import BLANKS, MISSING, distinct_texts, is_real
from fit_jax.data.cells.numbers import number_block
from fit_jax.data.faults import Faults, listed
from fit_jax.data.forms import numbers_of
from fit_jax.data.kinds.base import Encoding
from fit_jax.data.kinds.vector import Vector
from fit_jax.data.names import column_names
from fit_jax.frames import Frames
from sweep_jax.blocks import blocks, mapped


class _Unscaled(NamedTuple):
    """A table as numbers, which are not yet scaled or dense.

    `measures` are to be standardised, and `sources` names the column behind each. `others` are only centred.
    `empty` has a column for each of the table's that is used.
    """

    measures: np.ndarray
    sources: list[str]
    others: list[Any]
    empty: pd.DataFrame


@dataclass(frozen=True)
class MixedColumns(Encoding):
    """Encodes each column by its kind. An empty cell gets the training mean, or no level and no word.

    A row holds the standardised numbers, booleans and dates; then the other columns in their order; then the
    indicators of empty cells. `offset` centres the last two parts. A row of empty cells is missing, and is 0.

    Attributes:
        columns: Each column's `kind`, with the fields of its encoding.
        measures: The fields of the `Vector` that standardises the first part.
        gaps: The columns that had empty cells in training, and so have an indicator.
    """

    columns: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    measures: Mapping[str, Any] | None = None
    gaps: Sequence[str] = ()

    @classmethod
    def fit(cls, name: str, values: Any, train: np.ndarray, kinds: Mapping[str, str] = {}) -> Self:
        """`kinds` holds those of the columns that are not plain numbers."""
        table, faults, columns = _named(name, values), Faults(), {}
        known = table.iloc[train]
        declared, kinds = kinds, dict.fromkeys(table, "number") | dict(kinds)
        filled = ~_empty(known, {column: {"kind": kind} for column, kind in kinds.items()})
        for place, (column, used) in enumerate(zip(table, filled.any(0), strict=True)):
            if used and column not in declared:
                columns[column] = {"kind": "number"}  # This spares a wide table the cost of each Series.
                continue
            with faults.noted(f"'{name}': column {column!r} "):
                columns[column] = registry.fitted(known[column][filled[:, place]], kinds[column])
        blank = cls(name, (1,), columns=columns, unseen=not filled.any())
        if faults:
            blank._as_numbers(table, faults)  # This names the faults of the other columns too, and raises.
        if not (blank._used or blank.unseen):
            raise ValueError(f"'{name}' holds only ids. Leave it out, or declare its kind as `category`.")
        present = filled[:, table.columns.isin(blank._used)].any(axis=1)
        cells = blank._as_numbers(known[present], faults, table)
        if not len(cells.empty):
            return blank
        gaps = cells.empty.columns[cells.empty.any()].tolist()
        means = [np.asarray(part.mean(axis=0)).ravel() for part in (*cells.others, cells.empty[gaps])]
        offset, width = np.concatenate(means).tolist(), cells.measures.shape[1]
        if not width + len(offset):
            raise ValueError(f"'{name}' has nothing to learn from. Leave it out.")
        measures = asdict(Vector.fit(name, cells.measures, np.arange(len(cells.empty)))) if width else None
        return replace(blank, shape=(width + len(offset),), offset=offset, measures=measures, gaps=gaps)

    def apply(self, values: Any) -> Any:
        table = self._matched(values)
        if self.unseen:
            return np.zeros((len(table), *self.shape), np.float32)
        cells = self._as_numbers(table, Faults())
        if self._vector:
            self._vector.warn_of_extremes(blocks(cells.measures), cells.sources)
        absent, offset = cells.empty.to_numpy().all(axis=1), np.array(self.offset, np.float32)
        others = [*cells.others, cells.empty[list(self.gaps)].to_numpy()]

        def encoded(rows: np.ndarray) -> np.ndarray:
            parts = [part[rows].toarray() if sparse.issparse(part) else part[rows] for part in others]
            first = [self._vector.standardised(cells.measures[rows])] if self._vector else []
            joined = np.hstack([*first, np.hstack(parts, dtype=np.float32) - offset], dtype=np.float32)
            joined[absent[rows]] = 0
            return joined

        return mapped(encoded, np.arange(len(table)))

    def present(self, values: Any) -> np.ndarray:
        return ~_empty(self._matched(values)[self._used], self.columns).all(axis=1)

    def column_kinds(self) -> dict[str, str]:
        return {column: description["kind"] for column, description in self.columns.items()}

    def proportional(self) -> np.ndarray | None:
        others = 0 if self.unseen else len(self.offset)
        return np.arange(self.shape[0]) >= self.shape[0] - others if others else None

    def structure(self) -> tuple[np.ndarray, np.ndarray]:
        category, gap = np.full((2, self.shape[0]), -1)
        if self.unseen:
            return category, gap
        cells = self._as_numbers(pd.DataFrame(np.nan, [0], self._used), Faults())
        flags = dict(zip(self.gaps, range(len(gap) - len(self.gaps), len(gap)), strict=True))
        start = len(cells.sources)
        gap[:start] = [flags.get(column, -1) for column in cells.sources]
        measured = set(cells.sources)
        for column, part in zip((c for c in self._used if c not in measured), cells.others, strict=True):
            if self.columns[column]["kind"] == "category":
                category[start : start + part.shape[1]] = start
            start += part.shape[1]
        return category, gap

    def undo(self, encoded: np.ndarray, like: Any) -> np.ndarray:
        """Returns all columns in their order, with NaN in those that are not used."""
        booleans = [column for column in self._used if self.columns[column]["kind"] == "boolean"]
        if others := sorted(set(self._used) - {*self._numbers, *booleans}):
            raise ValueError(f"Only numbers can be reconstructed, and {listed(others)} are not numbers.")
        assert self._vector
        measures = self._vector.undo(encoded[:, : len(self._used)], encoded[:, : len(self._used)])
        table = pd.DataFrame(measures, columns=self._numbers + booleans)
        return table.reindex(columns=self.columns).to_numpy()

    @functools.cached_property
    def _numbers(self) -> list[str]:
        return [column for column, kind in self.column_kinds().items() if kind.startswith("number")]

    @functools.cached_property
    def _vector(self) -> Vector | None:
        return Vector(**self.measures) if self.measures else None

    @functools.cached_property
    def _used(self) -> list[str]:
        return [column for column, kind in self.column_kinds().items() if kind not in registry.UNUSED]

    def _matched(self, values: Any) -> pd.DataFrame:
        """Columns are matched by name where both sides have names, and otherwise by position."""
        table, wanted = _named(self.name, values), list(self.columns)
        named = column_names(values)
        if named and not (lacking := [column for column in self._used if column not in table]):
            return table
        if named and wanted != [self.name] and not all(map(str.isdigit, wanted)):
            raise ValueError(f"'{self.name}' lacks the columns {listed(lacking)}, which it was trained on.")
        self.check_shape(table.shape[1:], [len(wanted)])
        return table.set_axis(wanted, axis=1)

    def _as_numbers(self, table: pd.DataFrame, faults: Faults, whole: Any = None) -> _Unscaled:
        """Reads the columns. If these rows have faults, those of the `whole` table are named."""
        sources, empty = list(self._numbers), _empty(table[self._used], self.columns)
        written = {column: self.columns[column] for column in sources if len(self.columns[column]) > 1}
        readers = {column: registry.restored(description) for column, description in written.items()}
        measures, others = [number_block(table[sources], faults, f"'{self.name}': ", readers)], list[Any]()
        for place, column in enumerate(self._used):
            if self.columns[column]["kind"].startswith("number"):
                continue
            with faults.noted(f"'{self.name}': column {column!r} "):
                reader = registry.restored(self.columns[column])
                numbers = reader.encode(table[column].mask(empty[:, place]))
                (measures if reader.measured else others).append(numbers)
                sources += [column] * (numbers.shape[1] if reader.measured else 0)
        if faults and whole is not None:
            self._as_numbers(whole, Faults())
        faults.refuse()
        return _Unscaled(np.hstack(measures), sources, others, pd.DataFrame(empty, columns=self._used))


def _named(name: str, values: Any) -> pd.DataFrame:
    """Returns the values as a DataFrame whose columns have distinct texts for names."""
    if not isinstance(values, pd.DataFrame):
        if isinstance(values, Frames) or values.ndim > 2:
            raise ValueError(f"'{name}' is a table, so it needs rows and columns, and no further axis.")
        values = pd.DataFrame(np.asarray(numbers_of(name, values)), copy=False)
    table = values.set_axis([str(column) for column in values.columns], axis=1)
    if twice := table.columns[table.columns.duplicated()].unique().tolist():
        raise ValueError(f"'{name}' has several columns named {listed(twice)}. Give each a name of its own.")
    return table


def _empty(table: pd.DataFrame, columns: Mapping[str, Mapping[str, Any]]) -> Any:
    """Marks the cells that are NA or spaces, or a word for that. Among levels, such a word may be one too."""
    empty = table.isna().to_numpy(bool, copy=True)
    for place, (name, dtype) in enumerate(zip(table, table.dtypes, strict=True)):
        if is_real(dtype) or dtype.kind in "mM":
            continue
        with Faults().noted():  # Reading the column names its fault.
            (places, texts), kind = distinct_texts(table.iloc[:, place]), columns[name]["kind"]
            words = BLANKS if kind.startswith(("number", "boolean", "date")) else MISSING
            blank = np.array([text.lower() in words for text in texts], bool)
            if kind == "category":
                blank &= ~texts.isin(columns[name].get("levels", texts[blank])).to_numpy()
            empty[:, place] = np.append(blank, True)[places]
    return empty
