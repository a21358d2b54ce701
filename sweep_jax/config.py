"""Checks a config: a dataclass whose fields are `Annotated[type, description]`, with an optional range."""

import numbers
from dataclasses import fields
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from sweep_jax.runs import Precision

PrecisionSetting = Annotated[
    Precision, "Of the operands of matrix products in training. Weights, sums and losses stay float32."
]
RANGES = {int: "[1, 65536]", float: "[0, inf)"}  # where a field states none


def within(value: float, bounds: str) -> bool:
    """`bounds` is an interval such as "[0, 1)"."""
    low, high = map(float, bounds[1:-1].split(","))
    return low < value < high or (value, bounds[0]) == (low, "[") or (value, bounds[-1]) == (high, "]")


def check_value(name: str, value: Any, kind: Any, bounds: str | None = None) -> None:
    if isinstance(kind, UnionType):  # or None
        if value is not None:
            check_value(name, value, get_args(kind)[0], bounds)
    elif get_origin(kind) is tuple:
        if not isinstance(value, tuple) or not value:
            raise ValueError(f"{name} must be a tuple of at least one value, not {value!r}.")
        for item in value:
            check_value(name, item, get_args(kind)[0], bounds)
    elif get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}.")
    elif kind in RANGES:
        bounds, noun = bounds or RANGES[kind], "a whole number" if kind is int else "a number"
        number: Any = value
        if not (
            isinstance(value, numbers.Integral if kind is int else numbers.Real) and within(number, bounds)
        ):
            raise ValueError(f"{name} must be {noun} in {bounds}, not {value!r}.")


def checked(kind: type, **values: Any) -> Any:
    """A config with these values."""
    known = {field.name: get_args(field.type) for field in fields(kind)}
    for name, value in values.items():
        if name not in known:
            raise ValueError(f"There is no setting {name!r}. Choose from: {', '.join(known)}.")
        check_value(name, value, known[name][0], *known[name][2:])
    return kind(**values)
