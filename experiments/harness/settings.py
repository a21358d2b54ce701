"""What a binary offers, and the settings of one command."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, fields
from typing import Annotated, Any, get_args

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
    """The settings that every experiment has. Annotations are as in the models' `Config`."""

    methods: Annotated[tuple[str, ...], "Comma-separated methods."] = ()
    seeds: Annotated[int, "How many seeds, counted from 0.", "[1, 1000]"] = 3
    epochs: Annotated[int, "Epochs of training.", "[1, 100000]"] = 20
    batch_size: Annotated[int, "Rows, or pairs, in a batch.", "[2, 65536]"] = 64


@dataclass(frozen=True)
class Experiment:
    """`study` is the `module:class` of its `Study`, which is slow to import. Presets override defaults.

    `predictor` is the `module:function` that makes a table of predictions from settings and a model's path.
    """

    study: str
    options: type[Options]
    methods: tuple[str, ...]
    presets: Mapping[str, Mapping[str, Any]]
    predictor: str | None = None


@dataclass(frozen=True)
class Binary:
    name: str
    description: str
    config: type
    experiments: Mapping[str, Experiment]


def sweepable(field: Field[Any], of_config: bool) -> bool:
    """Whether a setting takes a list of values, a run for each: every number that does not shape the data."""
    number = get_args(field.type)[0] in (int, float, int | None, float | None)
    return number and (of_config or field.name in ("epochs", "batch_size", "patience"))


@dataclass(frozen=True)
class Settings:
    """Everything that decides a folder's results.

    `values` has an entry for each field of the experiment's options and the binary's config. Those
    that are `sweepable` are tuples: each combination of them is a run.
    """

    binary: Binary
    experiment: str
    values: Mapping[str, Any]

    def options(self, **swept: Any) -> Any:
        """The experiment's options, with one value for each swept setting (by default the first)."""
        return self._made(self.binary.experiments[self.experiment].options, swept)

    def config(self, **swept: Any) -> Any:
        """The model's config, likewise."""
        return self._made(self.binary.config, swept)

    def grid(self) -> list[dict[str, Any]]:
        """Each combination of the settings that were given several values."""
        swept = {name: values for name, values in self._lists().items() if len(values) > 1}
        return [dict(zip(swept, values, strict=True)) for values in itertools.product(*swept.values())]

    def runs_per_fold(self) -> int:
        return self.values["seeds"] * math.prod(map(len, self._lists().values()))

    def _made(self, kind: type, swept: Mapping[str, Any]) -> Any:
        values = {**self.values, **{name: values[0] for name, values in self._lists().items()}, **swept}
        return kind(**{field.name: values[field.name] for field in fields(kind)})

    def _lists(self) -> dict[str, tuple[Any, ...]]:
        kinds = self.binary.experiments[self.experiment].options, self.binary.config
        names = [f.name for kind in kinds for f in fields(kind) if sweepable(f, kind is self.binary.config)]
        return {name: self.values[name] for name in names}
