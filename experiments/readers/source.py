"""A user's own data, whatever its format: named features and labels, with a row for each sample."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, choices
from fit_jax.data.columns import key

Layout = Mapping[str, Any]

_PART = re.compile(r"(.+?):(before|after|match):(.+)")


def whole_of(name: str) -> str:
    """Returns the name of the labels that `name` takes a part of, or else `name` itself."""
    return part[1] if (part := _PART.fullmatch(name)) else name


class Features(NamedTuple):
    """`values` are N×… numbers, a sparse matrix, or a DataFrame if they have text or empty cells.

    `layout`, in JSON's types, is what it takes to read new rows in the same form.
    """

    name: str
    values: Any
    layout: Layout


@dataclass(frozen=True)
class Wanted:
    """What a command asks of its data.

    Attributes:
        id: The name of what names each row, if one was given.
        labels: The names that are no features. The table that has the first gives the rows' order.
        image_size: The longer side that image files are scaled down to.
        encoding: That of tables in text.
        inputs: The features, each with its layout if a model has been trained on it.
        text: The columns, or whole inputs, to read as text even if they hold numbers.
    """

    id: str
    labels: Sequence[str]
    image_size: int
    encoding: str = "utf-8"
    inputs: Mapping[str, Layout | None] = field(default_factory=dict)
    text: Sequence[str] = ()

    @property
    def reserved(self) -> list[str]:
        """The ids, the labels, and the columns that a label is a part of."""
        return list(dict.fromkeys([self.id or "id", *self.labels, *map(whole_of, self.labels)]))

    @property
    def known_columns(self) -> list[str]:
        return [name for layout in self.inputs.values() for name in (layout or {}).get("columns", ())]


class Source(ABC):
    """Gives features and labels by name.

    Attributes:
        where: The data's name in messages.
        names: What can be asked for.
        defaults: The names that this format implies for flags that are not given.
        typed: Whether the format tells whole numbers from text, as a table does not.
    """

    where: str
    names: Sequence[str]
    defaults: Mapping[str, Sequence[str]] = {}
    typed = True

    @abstractmethod
    def features(self, flag: str, name: str, layout: Layout | None = None) -> Features:
        """With a `layout`, as an earlier call gave them. A row is all NaN where a sample lacks them."""

    @abstractmethod
    def labels(self, flag: str, name: str) -> np.ndarray:
        """Returns one number or text for each sample."""

    @abstractmethod
    def ids(self) -> np.ndarray:
        """Returns what names each sample in `--output`."""

    def text(self, flag: str, name: str) -> np.ndarray:
        """Returns labels as they are written."""
        return self.labels(flag, name).astype(str)

    def check(self) -> None:  # noqa: B027
        """Refuses faults that reading the features and labels does not reveal."""

    def lacks(self, name: str, layout: Layout) -> bool:
        """Returns whether a modality of a trained model had a file of its own, which is not given now."""
        return False

    def holds(self, name: str) -> bool:
        return key(name) in map(key, self.names)

    def match(self, flag: str, name: str) -> str:
        """Returns the one of `names` that differs from `name` in letter case or spaces at most."""
        found = [name] if name in self.names else [known for known in self.names if key(known) == key(name)]
        if len(found) != 1:
            raise UserError(f"--{flag}: {self.where} has no '{name}'. {choices(name, self.names)}")
        return found[0]

    def partial_labels(self, flag: str, name: str) -> np.ndarray:
        """Returns labels of which some may be missing, as NaN or as empty text."""
        return self.labels_or_part(flag, name)

    def labels_or_part(self, flag: str, name: str) -> np.ndarray:
        """Returns labels, or a part of each: `NAME:before:TEXT`, `NAME:after:TEXT` or `NAME:match:REGEX`."""
        if self.holds(name) or not (part := _PART.fullmatch(name)):
            return self.labels(flag, name)
        whole, how, text = part.groups()
        rule = {"before": f"^(.*?){re.escape(text)}", "after": f"{re.escape(text)}(.*)"}.get(how, text)
        try:
            pattern = re.compile(rule)
        except re.error as error:
            raise UserError(
                f"--{flag}: '{text}' is not a regular expression ({error}). Correct it."
            ) from error
        codes, distinct = pd.factorize(self.text(flag, whole).ravel())
        parts = [found and found[min(1, pattern.groups)] for found in map(pattern.search, distinct)]
        if not all(parts):
            odd = next(cell for cell, found in zip(distinct, parts, strict=True) if not found)
            raise UserError(f"--{flag}: '{odd}' in '{whole}' has no part for {how}:{text}. Correct either.")
        return np.array(parts)[codes]
