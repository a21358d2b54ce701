"""What a binary offers, and the settings of one command."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from experiments.harness.migrations import SETTING_ORDER
from fit_jax.model import Family
from fit_jax.settings import Setting, declared

SplitName = Annotated[
    str,
    "The array or column of 'train', 'valid' and 'test'; for .csd files, a table of video_id and mode. "
    "Without it, rows are split 70:15:15 at random.",
]
IdName = Annotated[
    str, "The array or column that names each sample, and joins tables. By default 'id', if any."
]
ImageSize = Annotated[int, "Image files are scaled down to this longer side.", "[8, 256]"]


@dataclass(frozen=True)
class Options:
    """The settings that every experiment has. The models declare the others."""

    methods: Annotated[tuple[str, ...], "Comma-separated methods."] = ()
    seeds: Annotated[int, "How many seeds, counted from 0.", "[1, 1000]"] = 3


@dataclass(frozen=True)
class Experiment:
    """`study` is the `module:class` of its `Study`, which is slow to import. Presets override defaults.

    `predictor` is the `module:function` that makes a table of predictions from settings and a `Fitted`.
    `irrelevant` names the models' settings that cannot matter in this experiment, which `--help` leaves out.
    `revision` is raised whenever the same flags would read, split or score the data in another way.
    """

    study: str
    options: type[Options]
    methods: tuple[str, ...]
    presets: Mapping[str, Mapping[str, Any]]
    predictor: str | None = None
    irrelevant: tuple[str, ...] = ()
    revision: int = 1


@dataclass(frozen=True)
class Binary:
    name: str
    description: str
    family: Family
    experiments: Mapping[str, Experiment]

    def revisions(self) -> dict[str, int]:
        """Returns the revision of each experiment and each method, by its name."""
        return {name: each.revision for name, each in {**self.experiments, **self.family.models}.items()}  # type: ignore[attr-defined]


def sweepable(setting: Setting) -> bool:
    """Returns whether a model's setting takes a list of values, with a run for each. Every number does."""
    return setting.kind in (int, float, int | None, float | None)


@dataclass(frozen=True)
class Settings:
    """Everything that decides a folder's results.

    `values` has an entry for each of the experiment's options and of the models' settings. Those
    that are `sweepable` are tuples: each combination of them is a run.
    """

    binary: Binary
    experiment: str
    values: Mapping[str, Any]

    def options(self) -> Any:
        kind = self.binary.experiments[self.experiment].options
        return kind(**{name: self.values[name] for name in declared(kind)})

    def config(self, **swept: Any) -> dict[str, Any]:
        """Returns the models' settings, with one value for each swept one (by default the first)."""
        given = {name: self.values[name] for name in self.binary.family.settings()}
        return given | {name: values[0] for name, values in self._lists().items()} | swept

    def grid(self) -> list[dict[str, Any]]:
        """Returns each combination of the settings that were given several values."""
        swept = {name: values for name, values in self._lists().items() if len(values) > 1}
        return [dict(zip(swept, values, strict=True)) for values in itertools.product(*swept.values())]

    def runs_per_fold(self) -> int:
        return self.values["seeds"] * math.prod(map(len, self._lists().values()))

    def _lists(self) -> dict[str, tuple[Any, ...]]:
        names = [name for name, setting in self.binary.family.settings().items() if sweepable(setting)]
        return {name: self.values[name] for name in (*SETTING_ORDER, *names) if name in names}
