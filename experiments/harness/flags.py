"""absl flags, generated from the settings that experiments and models declare."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import GenericAlias, UnionType
from typing import Any, Literal, get_args, get_origin

from absl import flags

from experiments.harness.cluster import Placement
from experiments.harness.errors import UserError, choices
from experiments.harness.settings import Binary, Settings, sweepable
from fit_jax.settings import Setting, declared
from sweep_jax.config import RANGES, within

_REPEATABLE = ("hidden", "nested_hidden")
_PATH_OR_NAME = {"split": lambda path: bool(path.suffix) and path.is_file(), "bert": Path.is_dir}
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_MAX_RUNS = 100_000


@dataclass(frozen=True)
class Flag:
    name: str
    default: Any
    kind: Any
    help: str
    range: str | None

    def parse(self, text: str) -> Any:
        if get_origin(self.kind) is not tuple:
            return self._one(self.kind, text.strip())
        parts = [part.strip() for part in text.split(",") if part.strip()]
        if get_args(self.kind)[0] in (float, float | None) and re.fullmatch(r"\d+,0\d+", text.strip()):
            raise UserError(f"--{self.name}: a comma separates values. Write '{text}' with a decimal point.")
        values = tuple(self._one(get_args(self.kind)[0], part) for part in parts)
        if not values and self.default:
            raise UserError(f"--{self.name} needs at least one value.")
        return values if self.name in _REPEATABLE else tuple(dict.fromkeys(values))

    def _one(self, kind: Any, text: str) -> Any:
        if kind is str:
            return text
        if kind is bool:
            return text.casefold() == "true"  # absl has checked it.
        if get_origin(kind) is Literal:
            return _choice(self.name, text, get_args(kind))
        if isinstance(kind, UnionType):
            return None if text.casefold() == "auto" else self._one(get_args(kind)[0], text)
        bounds = self.range or RANGES[kind]
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not within(value, bounds):
            noun = "a whole number" if kind is int else "a number"
            raise UserError(f"--{self.name} must be {noun} in {bounds}, not '{text}'.")
        return value


def _choice(flag: str, text: str, known: Sequence[str]) -> str:
    name = text.strip().casefold().replace("-", "_")
    if name not in known:
        raise UserError(f"--{flag}: '{text}' is unknown. {choices(text, known)}")
    return name


def _flags_of(settings: Mapping[str, Setting], of_models: bool = False) -> dict[str, Flag]:
    found = {}
    for name, setting in settings.items():
        if of_models and sweepable(setting):
            setting = setting._replace(
                default=(setting.default,), kind=GenericAlias(tuple, (setting.kind, ...))
            )
        found[name] = Flag(name, *setting)
    return found


PLACEMENT = _flags_of(declared(Placement))


def experiment_flags(binary: Binary, experiment: str) -> dict[str, Flag]:
    options = declared(binary.experiments[experiment].options)
    return _flags_of(options) | _flags_of(binary.family.settings(), of_models=True)


def all_flags(binary: Binary) -> dict[str, Flag]:
    return {
        name: flag for each in binary.experiments for name, flag in experiment_flags(binary, each).items()
    }


def as_text(value: Any) -> str:
    """Returns a value as its flag spells it."""
    if isinstance(value, tuple):
        return ",".join(map(as_text, value))
    if value is None:
        return "auto"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class Command:
    """A command line. `given` holds the text of each flag on it that is a setting."""

    help: bool
    mode: str
    workdir: Path | None
    output: Path | None
    tensorboard: bool
    placement: Placement
    given: Mapping[str, str]


def parse(binary: Binary, arguments: Sequence[str]) -> Command:
    values = flags.FlagValues()  # Ours alone, so that a program that imports this keeps its own flags.
    flags.DEFINE_bool("help", False, "Lists the flags.", flag_values=values, short_name="h")
    kinds = dict.fromkeys(["experiment", "preset", "mode", "workdir", "output"], str) | {"tensorboard": bool}
    kinds |= {name: flag.kind for name, flag in (all_flags(binary) | PLACEMENT).items()}
    for name, kind in kinds.items():
        define: Any = flags.DEFINE_bool if kind is bool else flags.DEFINE_string
        define(name, None, name, flag_values=values)
    try:
        _, *rest = values([binary.name, *arguments])
    except (flags.Error, UnicodeDecodeError) as error:
        raise UserError(
            f"{str(error).removeprefix('ERROR:: ').rstrip('. ')}. --help lists the flags."
        ) from error
    if rest:
        raise UserError(
            f"'{rest[0]}' belongs to no flag. Write --name=value, and lists as a,b with no spaces."
        )
    given = {name: as_text(values[name].value) for name in values if values[name].value is not None}
    for name in ("workdir", "output", "data"):
        if url := _URL.match(given.get(name, "")):
            raise UserError(
                f"--{name}: {url[0]}… is a URL, and only local files are read and written. Give a local "
                "path, or mount the storage as a folder."
            )
    workdir, output = given.pop("workdir", ""), given.pop("output", "")
    return Command(
        help="true" in (given.pop("help"), given.pop("h")),
        mode=_choice("mode", given.pop("mode", "train"), ("train", "eval", "predict")),
        workdir=Path(workdir).expanduser() if workdir else None,
        output=Path(output).expanduser() if output else None,
        tensorboard=given.pop("tensorboard", "") == "true",
        placement=Placement(**{n: flag.parse(given.pop(n)) for n, flag in PLACEMENT.items() if n in given}),
        given=given,
    )


def resolve(binary: Binary, given: Mapping[str, str], use_preset: bool = True) -> Settings:
    """Takes each setting from its flag, or else from the preset, or else from its default."""
    if "experiment" not in given:
        raise UserError(f"Give --experiment. {choices('', binary.experiments)}")
    name = _choice("experiment", given["experiment"], list(binary.experiments))
    experiment, known = binary.experiments[name], experiment_flags(binary, name)
    preset = experiment.presets[_choice("preset", given.get("preset", "quick"), list(experiment.presets))]
    preset = preset if use_preset else {}
    if unused := [flag for flag in given if flag not in (*known, "experiment", "preset")]:
        raise UserError(f"--{unused[0]} does not apply to --experiment={name}. Leave it out.")
    values = {
        key: flag.parse(given.get(key, as_text(preset.get(key, flag.default)))) for key, flag in known.items()
    }
    values["methods"] = tuple(
        dict.fromkeys(_choice("methods", m, experiment.methods) for m in values["methods"])
    )
    if not values["methods"]:
        raise UserError(f"--methods needs at least one value. {choices('', experiment.methods)}")
    if (data := values.get("data")) and not data.startswith("tfds:"):
        parts = [data] if Path(data).expanduser().exists() else data.split(",")
        values["data"] = ",".join(str(Path(part.strip()).expanduser().absolute()) for part in parts)
    for key, is_path in _PATH_OR_NAME.items():
        if values.get(key) and is_path(path := Path(values[key]).expanduser()):
            values[key] = str(path.absolute())
    settings = Settings(binary, name, values)
    if (runs := settings.runs_per_fold()) > _MAX_RUNS:
        raise UserError(f"--seeds and the lists of values make {runs:,} runs. The most is {_MAX_RUNS:,}.")
    return settings


def changed_settings(settings: Settings, preset: str) -> list[str]:
    """Returns the names of the models' settings that differ from what the preset gives them."""
    defaults = resolve(settings.binary, {"experiment": settings.experiment, "preset": preset}).values
    return [name for name in settings.config() if settings.values[name] != defaults[name]]


def as_flags(settings: Settings) -> dict[str, str]:
    """Returns the flags that `resolve` turns into these settings, whatever the presets are."""
    return {"experiment": settings.experiment} | {
        name: as_text(value) for name, value in settings.values.items()
    }
