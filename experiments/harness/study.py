"""What an experiment gives the driver."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.harness.flags import as_text
from experiments.harness.settings import Settings
from sweep_jax import Result, Run, Sweep
from sweep_jax.blocks import blocks


def setting_name(values: Mapping[str, float]) -> str:
    return ";".join(f"{name}={as_text(value)}" for name, value in values.items()) or "all"


def fingerprint(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        for block in blocks(array):
            digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Case:
    """One run: a method under one seed, on one fold of the data, with one value of each swept setting."""

    method: str
    seed: int
    fold: Mapping[str, float]
    swept: Mapping[str, Any]

    @property
    def traced(self) -> dict[str, float]:
        """The swept settings that may differ within one compiled program."""
        return {name: value for name, value in self.swept.items() if isinstance(value, float)}

    @property
    def setting(self) -> str:
        return setting_name({**self.fold, **self.swept})

    @property
    def name(self) -> str:
        return f"{self.method}/seed={self.seed}/{self.setting}"


# A method that scikit-learn fits has no `Result`. It is fitted again when it is evaluated.
Trained = tuple[Case, Result | None]


@dataclass(frozen=True)
class Picture:
    """`name` is the file's. Without a figure, the caption says why there is none."""

    name: str
    caption: str
    figure: Figure | None


class Table(NamedTuple):
    title: str
    cells: pd.DataFrame
    caption: str = ""


class Study(ABC):
    """An experiment on its data. The constructor reads and checks all of it, so that mistakes come first.

    Attributes:
        title: The report's.
        notes: Paragraphs of plain text on the data and the protocol.
        tables: The metrics of each table of the summary, by its heading.
        folds: The variants of the data that each seed trains on.
        criterion: The metric whose `valid_` form chooses among runs, and whether lower is better.
        pooled: Whether the summary leads with means over the folds.
        published: The paper's figures, by method, setting and metric.
        fingerprint: Changes whenever the data does.
        preprocessing: What was fitted on the training rows, in JSON's types.
    """

    title: str
    tables: Mapping[str, Sequence[str]]
    fingerprint: str
    criterion: tuple[str, bool]
    pooled = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.options = settings.options()
        self.notes: list[str] = []
        self.folds: list[dict[str, float]] = [{}]
        self.published: dict[tuple[str, str, str], float] = {}
        self.preprocessing: dict[str, Any] = {}

    def cases(self, method: str) -> list[Case]:
        seeds, grid = range(self.options.seeds), self.settings.grid()
        return [Case(method, seed, fold, swept) for seed in seeds for swept in grid for fold in self.folds]

    @abstractmethod
    def sweep(
        self, method: str, cases: Sequence[Case], placement: Mapping[str, Any]
    ) -> tuple[Sweep, list[Run]] | None:
        """The engine's work for one method, with a run per case; None if the engine does not train it.

        The cases differ only in seed, fold and `traced` settings. `placement` goes to the `Sweep`.
        """

    @abstractmethod
    def evaluate(self, case: Case, result: Result | None) -> dict[str, float]:
        """One run's metrics."""

    @abstractmethod
    def comparisons(self) -> list[tuple[str, str]]:
        """The pairs of a method and a control whose differences the summary shows."""

    def across_folds(self, scores: pd.DataFrame) -> dict[str, float]:
        """Metrics that span the folds of one seed, from a table of folds by metrics."""
        return {}

    def export(self, run: Trained, path: Path) -> None:
        """Saves what inference needs of a run. Only experiments that have a `predictor` do."""
        raise NotImplementedError

    def mismatch(self, preprocessing: Mapping[str, Any]) -> str:
        """How this data differs from that behind a saved `preprocessing`, as the end of a sentence."""
        return ""

    def findings(self, results: pd.DataFrame) -> list[str]:
        """Sentences for the conclusion, from the results of the leading method at its setting."""
        return []

    def own_tables(self, results: pd.DataFrame) -> list[Table]:
        """Tables of text to follow those that `tables` names."""
        return []

    def warnings(self, results: pd.DataFrame) -> list[str]:
        """What the user should know of these results."""
        return []

    def pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        """The report's own pictures, from the first sound run of each method and from all results."""
        return iter(())
