"""What an experiment gives the driver."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from experiments.harness.flags import as_text
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from fit_jax.data.dataset import Dataset
from fit_jax.fitted import Fitted
from fit_jax.metric import Metric
from fit_jax.model import Trial

REFIT = {"refit": 1}  # the fold of the case that trains on `final_data`


def setting_name(values: Mapping[str, float]) -> str:
    return ";".join(f"{name}={as_text(value)}" for name, value in values.items()) or "all"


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


Trained = tuple[Case, Fitted]


@dataclass(frozen=True)
class Picture:
    """A figure of the report.

    Attributes:
        name: The name of its file, without the suffix.
        caption: How to read it. Without a figure, this says why there is none.
        figure: What is drawn.
        shows_images: Whether it holds images, whose colours a dark page must leave as they are.
    """

    name: str
    caption: str
    figure: Figure | None
    shows_images: bool = False


class ReportTable(NamedTuple):
    title: str
    cells: pd.DataFrame
    caption: str = ""


class Study(ABC):
    """An experiment's folds, scores and pictures. It reads and checks its data first, before any training.

    Attributes:
        title: The report's.
        methods: Those of `--methods`, and then any controls that are only scored and shown.
        notes: Paragraphs of plain text on the data and the protocol.
        tables: The metrics of each table of the summary, by its heading.
        folds: The variants of the data that each seed trains on.
        criterion: The metric whose `valid_` form chooses among runs, and whether lower is better.
        pooled: Whether the summary leads with means over the folds.
        published: The paper's figures, by method, setting and metric.
        fingerprint: Changes whenever the data does.
        record: What the run folder has fixed, or will.
        model_notes: What its exported models must remember, in JSON's types.
        own_settings: The models' settings that the study reads too.
    """

    title: str
    tables: Mapping[str, Sequence[str]]
    fingerprint: str
    criterion: tuple[str, bool]
    pooled = False
    model_notes: Mapping[str, Any] = {}
    own_settings: Sequence[str] = ()

    def __init__(self, settings: Settings, record: Record) -> None:
        self.settings, self.options, self.record = settings, settings.options(), record
        self.methods: list[str] = list(self.options.methods)
        self.notes: list[str] = []
        self.folds: list[dict[str, float]] = [{}]
        self.published: dict[tuple[str, str, str], float] = {}

    def is_control(self, method: str) -> bool:
        return self.settings.binary.family.models[method].is_control

    def cases(self, method: str) -> list[Case]:
        seeds, grid = range(self.options.seeds), self.settings.grid()
        return [Case(method, seed, fold, swept) for seed in seeds for swept in grid for fold in self.folds]

    def config(self, **swept: Any) -> dict[str, Any]:
        return self.settings.config(**swept)

    def trial(self, case: Case, data: Dataset | None = None) -> Trial:
        """Returns the case's model, with the case's data unless other `data` is given."""
        data, family = data or self.data(case), self.settings.binary.family
        model = family.create(case.method, self.config(**case.swept), self.problem(case, data))
        return Trial(case.name, case.seed, model, data, case.traced)

    @abstractmethod
    def data(self, case: Case) -> Dataset:
        """Returns the encoded data with the case's split. Cases that share `inputs` train side by side."""

    def final_data(self, case: Case) -> Dataset | None:
        """Returns the encoded data on which the method is refitted for prediction, or None to keep a run."""
        return None

    @abstractmethod
    def problem(self, case: Case, data: Dataset) -> Any:
        """Returns what a model must know of that data."""

    @abstractmethod
    def evaluate(self, case: Case, fitted: Fitted) -> dict[str, float]:
        """Returns one run's metrics."""

    @abstractmethod
    def comparisons(self) -> list[tuple[str, str]]:
        """Returns the pairs of a method and a control whose differences the summary shows."""

    @abstractmethod
    def metric_titles(self) -> dict[str, Metric]:
        """Returns the title, direction and chance level of each metric, by its name in `results.csv`."""

    @abstractmethod
    def examine(self, results: pd.DataFrame, finished: Mapping[str, Sequence[Trained]]) -> list[str]:
        """Returns the two or three sentences that open the report. Its tables and pictures come after."""

    def across_folds(self, scores: pd.DataFrame) -> dict[str, float]:
        """Returns the metrics that span the folds of one seed, from a table of folds by metrics."""
        return {}

    def own_tables(self, results: pd.DataFrame) -> list[ReportTable]:
        """Returns tables of text to follow those that `tables` names."""
        return []

    def warnings(self, results: pd.DataFrame) -> list[str]:
        """Returns what the user should know of these results."""
        return []

    def pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        """Yields the pictures, of which the first opens the report. `first` has each method's first run."""
        return iter(())
