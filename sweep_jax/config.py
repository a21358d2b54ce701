"""Checks the value of a setting against its type and its range."""

import numbers
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from sweep_jax.precision import Precision

PrecisionSetting = Annotated[
    Precision,
    "Of the operands of matrix products. bfloat16 applies to training alone. Weights stay float32.",
]
RANGES = {int: "[1, 65536]", float: "[0, inf)"}  # where a field states none


def within(value: float, bounds: str) -> bool:
    """Returns whether the value lies in an interval such as "[0, 1)"."""
    low, high = map(float, bounds[1:-1].split(","))
    return low < value < high or (value, bounds[0]) == (low, "[") or (value, bounds[-1]) == (high, "]")


def check_value(name: str, value: Any, kind: Any, bounds: str | None = None) -> None:
    """Raises `ValueError` unless the value has the type `kind` and lies within `bounds`."""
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
        is_number = isinstance(value, numbers.Integral if kind is int else numbers.Real)
        if not is_number or not within(value, bounds):
            raise ValueError(f"{name} must be {noun} in {bounds}, not {value!r}.")
