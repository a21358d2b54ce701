"""Settings: class attributes of the form `name: Annotated[type, description] = default`.

A third entry of the annotation may give a number's range, such as "[0, 1)".
"""

import functools
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import jax

from sweep_jax.config import check_value

_hints: Any = functools.cache(get_type_hints)


class Setting(NamedTuple):
    default: Any
    kind: Any
    help: str
    bounds: str | None = None


def declared(owner: type) -> dict[str, Setting]:
    """Returns the settings that a class and its bases declare."""
    hints = _hints(owner, include_extras=True).items()
    return {n: Setting(getattr(owner, n), *get_args(h)) for n, h in hints if get_origin(h) is Annotated}


def with_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
    """Converts the lists among some settings to tuples, as they were before JSON stored them."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}


def check_settings(given: Mapping[str, Any], owners: Iterable[type], used: Iterable[str]) -> None:
    """Refuses a setting that is not `used`, or that is outside its range. A float may be a traced scalar."""
    known = {name: setting for owner in owners for name, setting in declared(owner).items()}
    for name, value in given.items():
        if name not in used:
            raise ValueError(f"{name} is no setting of this objective, which has {', '.join(sorted(used))}.")
        if not (isinstance(value, jax.Array) and known[name].kind in (float, float | None)):
            check_value(name, value, known[name].kind, known[name].bounds)


class Configurable:
    """Takes the settings that its class declares from `config`. One that is missing keeps its default."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        vars(self).update({name: config[name] for name in declared(type(self)) if name in config})

    def settings(self) -> dict[str, Any]:
        """Returns the settings that have an effect on this object, with their values."""
        return {name: getattr(self, name) for name in declared(type(self))}
