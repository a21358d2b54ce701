"""A table as its file has it, with its columns by name, and its faults by row."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, UserFaults, as_user_error, choices, listed
from fit_jax.data.cells.base import MISSING, distinct_texts
from fit_jax.data.columns import key

_MAX_CHARACTERS = 40
_ALSO_NAMES = ("na", "null")  # These may be North America, and a kind of allele.


@dataclass(frozen=True)
class FileTable:
    """Gives columns by name, in any letter case.

    Attributes:
        path: The file, which may lie in an archive.
        frame: The cells. Its index is each row's line, and a column of row names has an empty name.
        typed: Whether the format declares each column's type and its missing cells, as text does not.
        damage: The faults of rows that had to be left out.
    """

    path: Path
    frame: pd.DataFrame
    typed: bool = True
    damage: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.frame)

    @functools.cached_property
    def names(self) -> list[str]:
        """The header, without the `# ` that `np.savetxt` puts before it."""
        first, *others = self.frame.columns
        return [first if first.removeprefix("# ") in others else first.removeprefix("# "), *others]

    def has(self, name: str) -> bool:
        return key(name) in self._places

    def first_of(self, flag: str, name: str, *others: str) -> str:
        if not (found := list(filter(self.has, [name, *others]))):
            raise UserError(f"--{flag}: {self.path} has no column '{name}'. {choices(name, self.names)}")
        return found[0]

    def place(self, name: str) -> int:
        """The empty name stands for the first column."""
        places = self._places[key(name)] if name else [0]
        if len(exact := [place for place in places if self.names[place] == name] or places) > 1:
            raise UserError(f"{self.path} has {len(exact)} columns named '{name}'. Rename all but one.")
        return exact[0]

    def column(self, name: str) -> pd.Series:
        return self.frame.iloc[:, self.place(name)]

    def cells(self, name: str, na: str = "name") -> np.ndarray:
        """Returns a column as text, which is empty where it is missing. `na` is the flag `--na`."""
        with as_user_error(f"{self.path}, column '{name}' "):
            places, texts = distinct_texts(self.column(name))
        if not self.typed and (words := texts.str.lower()).isin(MISSING).any():
            missing, names = words.index[words.isin(MISSING)], words.index[words.isin(_ALSO_NAMES)]
            among_words = texts.drop(missing).str.contains(r"(?i)^(?!true$|false$).*[^\W\de]").any()
            if among_words and na == "auto":
                cure = "Give --na=missing if it means no label, or --na=name if it is a name"
                self.refuse({name: np.isin(places, names)}, "may be a name or a missing label", cure)
            texts[missing.difference(names) if among_words and na == "name" else missing] = ""
        return np.append(texts.to_numpy(), "")[places]

    def text(self, name: str, na: str = "name") -> np.ndarray:
        """Returns a column in which no cell may be missing."""
        self.refuse({name: (cells := self.cells(name, na)) == ""}, "is missing", "Fill it, or remove the row")
        return cells.astype(str)

    def refuse(self, bad: Mapping[str, np.ndarray] = {}, problem: str = "", cure: str = "") -> None:
        """Names the first cell that `bad` marks in each column, and any damaged rows."""
        cells = []
        for name, rows in bad.items():
            if count := int(rows.sum()):
                cell = "" if pd.isna(cell := self.column(name).iloc[rows.argmax()]) else cell
                more = f" (the first of {count:,})" if count > 1 else ""
                where = f"row {self.frame.index[rows.argmax()]}, column '{name}'"
                cells.append(f"{where}: {str(cell)[:_MAX_CHARACTERS]!r} {problem}{more}")
        UserFaults([*self.damage, *[f"{self.path}, {listed(cells, '; ')}. {cure}."] * bool(cells)]).refuse()

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(key(name), []).append(place)
        places.setdefault(key(self.frame.columns[0]), [0])
        return {name: found for name, found in places.items() if name}
