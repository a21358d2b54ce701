"""A table's columns as text, labels or numbers, whatever file they came from."""

import functools
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, UserFaults, choices, listed
from experiments.readers import numerals
from fit_jax.data.columns import key
from fit_jax.data.missing import ALSO_NAMES, MISSING

_MAX_CHARACTERS = 40


@dataclass(frozen=True)
class FileTable:
    """Gives columns by name, in any letter case.

    Attributes:
        path: The file, which may lie in an archive.
        names: The header. A column of row names has an empty one.
        columns: Each holds stripped text, or numbers if the format has types.
        lines: Each row's line in the file, from 1.
        damage: The faults of rows that had to be left out. Reading any column raises them.
        points: Whether the format as a rule has decimal points.
    """

    path: Path
    names: list[str]
    columns: Sequence[np.ndarray]
    lines: np.ndarray
    damage: Sequence[str] = ()
    points: bool = True

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        return key(name) in self._places

    def first_of(self, flag: str, *names: str) -> str:
        if not any(map(self.has, names)):
            raise UserError(
                f"--{flag}: {self.path} has no column '{names[0]}'. {choices(names[0], self.names)}"
            )
        return next(filter(self.has, names))

    def place(self, name: str) -> int:
        if not self.has(name):
            raise UserError(f"{self.path} has no column '{name}'. {choices(name, self.names)}")
        places = self._places[key(name)]
        if len(exact := [place for place in places if self.names[place] == name] or places) > 1:
            raise UserError(f"{self.path} has {len(exact)} columns named '{name}'. Rename all but one.")
        return exact[0]

    def cells(self, name: str) -> np.ndarray:
        """Returns a column as text. The empty name stands for the first column."""
        column = self.columns[self.place(name) if name else 0]
        if column.dtype != object:
            return np.where(pd.isna(column), "", column.astype(str)).astype(object)
        if pd.api.types.infer_dtype(column, skipna=False) != "string":
            raise UserError(f"{self.path}, column '{name}' holds neither numbers nor text. Leave it out.")
        return column

    def text(self, name: str) -> np.ndarray:
        """Returns a column in which no cell may be missing."""
        codes, distinct = pd.factorize(self.cells(name))
        missing = np.array([cell.casefold() in MISSING for cell in distinct])
        if missing.any() and not all(np.isfinite(numerals.parsed(distinct[~missing]))):
            missing &= [cell.casefold() not in ALSO_NAMES for cell in distinct]
        self.refuse({name: missing[codes]}, "is missing", "Fill it, or remove the row")
        for cell in (cell for cell in distinct if cell.casefold() in ALSO_NAMES):
            warnings.warn(
                f"'{cell}' in column '{name}' of {self.path} is taken as a name. If it marks a missing "
                "value, remove those rows.",
                stacklevel=1,
            )
        return distinct.astype(str)[codes]

    def values(self, name: str) -> np.ndarray:
        """Returns labels: floats if any is written with a fraction, and otherwise text, so 007 stays 007."""
        column = self.text(name)
        codes, distinct = pd.factorize(self.cells(name))
        numeric = np.array([numerals.is_number(cell) for cell in distinct])
        fractions = any(re.search("[.,eE]", cell) for cell in distinct[numeric])
        return self.typed([name], [])[name] if fractions and numeric[codes].mean() > 0.5 else column

    def typed(
        self, names: Sequence[str], text: Collection[str] | None = None, declared: Collection[str] = ()
    ) -> dict[str, np.ndarray]:
        """Returns each column as floats with NaN, or as text with None, for its missing cells.

        The columns of text are `text`. By default they are the `declared` ones, and those that are not
        mostly numbers. Any other cell that is not a number is refused.
        """
        found, bad, written = {}, {}, dict[str, np.ndarray]()
        for name in names:
            column, is_text = self.columns[self.place(name)], name in (declared if text is None else text)
            numbers = numerals.parsed(self.cells(name)) if column.dtype == object else column.astype(float)
            if text is None and not is_text and column.dtype == object and np.isinf(numbers).any():
                is_text = not numerals.mostly_numbers(column[~np.isnan(numbers)])
            if is_text:
                found[name] = np.where(np.isnan(numbers), None, self.cells(name))  # type: ignore[call-overload]
            else:
                found[name], bad[name] = numbers, np.isinf(numbers)
                written |= {name: column} if column.dtype == object else {}
        for name, doubtful in self._doubtful(written):
            bad[name] |= doubtful
        cure = "Write numbers with one decimal mark and no units or separators, and leave unknown ones empty"
        if text is None:
            cure += ". If a column holds names, declare it, as in --kinds=COLUMN=category"
        self.refuse(bad, "is not a plain number", cure)
        return found

    def refuse(self, bad: Mapping[str, np.ndarray], problem: str, cure: str) -> None:
        """Names the first cell that `bad` marks in each column, and any damaged rows."""
        cells = []
        for name, rows in bad.items():
            if count := int(rows.sum()):
                cell = str(self.columns[self.place(name) if name else 0][rows.argmax()])
                more = f" (the first of {count:,})" if count > 1 else ""
                where = f"row {self.lines[rows.argmax()]}, column '{name}'"
                cells.append(f"{where}: {cell[:_MAX_CHARACTERS]!r} {problem}{more}")
        faults = UserFaults(self.damage)
        if cells:
            faults.append(f"{self.path}, {listed(cells, '; ')}. {cure}.")
        faults.refuse()

    def _doubtful(self, columns: Mapping[str, np.ndarray]) -> Iterable[tuple[str, np.ndarray]]:
        """Marks cells such as 1,250 and 1.250 whose mark may separate thousands.

        The decimal mark is that of the column, or else of the columns read with it, or else of the table.
        Where those disagree, the likelier reading is taken with a warning.
        """
        own = {name: self._marks(column) for name, column in columns.items()}
        shared = set().union(*own.values())
        for name, column in columns.items():
            marks, text = own[name] or shared or self._all_marks, "".join(column)
            weak = self.points and not shared
            doubts = {",": "," not in marks or (weak and "." in marks), ".": "," in marks}
            for mark in (mark for mark in doubts if doubts[mark] and mark in text):
                doubtful = np.array([numerals.is_ambiguous(cell, mark) for cell in column])
                if not doubtful.any():
                    continue
                if weak if mark == "." else "," in self._all_marks:
                    cell = f"{column[doubtful.argmax()]} in column '{name}' of {self.path}"
                    message = f"{cell} is read as a decimal, but the file has both decimal marks."
                    warnings.warn(f"{message} If it separates thousands, remove the '{mark}'.", stacklevel=1)
                else:
                    yield name, doubtful

    @staticmethod
    def _marks(column: np.ndarray) -> set[str]:
        text = "".join(column)
        return {mark for mark in ",." if mark in text and numerals.has_decimal(mark, column)}

    @functools.cached_property
    def _all_marks(self) -> set[str]:
        return set().union(*(self._marks(column) for column in self.columns if isinstance(column[0], str)))

    @functools.cached_property
    def plain_names(self) -> list[str]:
        """The names, without the `# ` that `np.savetxt` puts before the first."""
        first = self.names[0].removeprefix("# ")
        return self.names if key(first) in map(key, self.names) else [first, *self.names[1:]]

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(key(name), []).append(place)
        places.setdefault(key(self.plain_names[0]), [0])
        return {name: found for name, found in places.items() if name}
