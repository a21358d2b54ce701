"""What a binary offers, and the settings of one command."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any

SplitName = Annotated[
    str,
    "The name of an array of 'train', 'valid' and 'test'. Without it, rows are split 70:15:15 at random.",
]


@dataclass(frozen=True)
class Options:
    """The settings that every experiment has. Annotations are as in the models' `Config`."""

    methods: Annotated[tuple[str, ...], "Comma-separated methods."] = ()
    seeds: Annotated[int, "How many seeds, counted from 0.", "[1, 1000]"] = 3
    epochs: Annotated[int, "Epochs of training.", "[1, 100000]"] = 20
    batch_size: Annotated[int, "Rows, or pairs, in a batch.", "[2, 65536]"] = 64


@dataclass(frozen=True)
class Experiment:
    """`study` is the `module:class` of its `Study`, which is slow to import. Presets override defaults."""

    study: str
    options: type[Options]
    methods: tuple[str, ...]
    presets: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Binary:
    name: str
    description: str
    config: type
    experiments: Mapping[str, Experiment]


@dataclass(frozen=True)
class Settings:
    """Everything that decides a folder's results.

    `values` has an entry for each field of the experiment's options and the binary's config. The config's
    floats are tuples: each combination of them is a run.
    """

    binary: Binary
    experiment: str
    values: Mapping[str, Any]

    @property
    def options(self) -> Any:
        kind = self.binary.experiments[self.experiment].options
        return kind(**{field.name: self.values[field.name] for field in fields(kind)})

    def config(self, **swept: Any) -> Any:
        """The model's config, with one value for each swept setting (by default the first)."""
        values = {field.name: self.values[field.name] for field in fields(self.binary.config)}
        return self.binary.config(**(values | {name: v[0] for name, v in self._floats().items()} | swept))

    def grid(self) -> list[dict[str, float]]:
        """Each combination of the settings that were given several values."""
        swept = {name: values for name, values in self._floats().items() if len(values) > 1}
        return [dict(zip(swept, values, strict=True)) for values in itertools.product(*swept.values())]

    def _floats(self) -> dict[str, tuple[float, ...]]:
        return {
            f.name: self.values[f.name] for f in fields(self.binary.config) if isinstance(f.default, float)
        }
