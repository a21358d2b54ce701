"""A user's own data, whatever its format: named features and labels, with a row for each sample."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from experiments.harness.errors import UserError, choices
from experiments.readers.tables import key


class Features(NamedTuple):
    """N×… numbers. `layout`, in JSON's types, is what it takes to read new rows in the same form."""

    name: str
    values: np.ndarray
    layout: Mapping[str, Any]


class Source(ABC):
    """Attributes:
    where: The data's name in messages.
    names: What can be asked for.
    defaults: The names that this format implies for flags that are not given.
    """

    where: str
    names: Sequence[str]
    defaults: Mapping[str, Sequence[str]] = {}

    @abstractmethod
    def features(self, flag: str, name: str, layout: Mapping[str, Any] | None = None) -> Features:
        """With a `layout`, as an earlier call gave them. A row is all NaN where a sample lacks them."""

    @abstractmethod
    def labels(self, flag: str, name: str) -> np.ndarray:
        """One number or text for each sample."""

    @abstractmethod
    def ids(self) -> np.ndarray:
        """What names each sample in `--output`."""

    def match(self, flag: str, name: str) -> str:
        """The one of `names` that differs from `name` in letter case or spaces at most."""
        found = [name] if name in self.names else [known for known in self.names if key(known) == key(name)]
        if len(found) != 1:
            raise UserError(f"--{flag}: {self.where} has no '{name}'. {choices(name, self.names)}")
        return found[0]
