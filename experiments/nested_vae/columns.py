"""Reads the columns that `--domain` and `--keep` name, for training and for prediction."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from experiments.readers.source import Source
from fit_jax.data.cells.inference import typed
from nested_vae_jax.inputs.labels import named_domains


def listed_names(source: Source, given: str) -> list[str]:
    """A comma separates several names, unless it is part of one name or pattern."""
    several = not source.holds(given) and ":match:" not in given
    return [name.strip() for name in (given.split(",") if several else [given]) if name.strip()]


def domain_columns(source: Source, names: Sequence[str]) -> dict[str, np.ndarray]:
    return {name: source.labels_or_part("domain", name) for name in names}


def numbered_domains(columns: dict[str, np.ndarray]) -> tuple[np.ndarray, list[str]]:
    """Returns each row's domain and their names. With several nuisances, each combination is a domain."""
    return named_domains(columns, len(next(iter(columns.values()))))


def kept_columns(source: Source, names: Sequence[str]) -> pd.DataFrame:
    """Returns numbers or text for each name, with NaN in the empty cells."""
    table = pd.DataFrame({name: source.labels_or_part("keep", name, True) for name in names})
    return with_numbers(table)


def with_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Converts the columns of text that hold plain numbers, and empty text to NaN."""
    return typed(table.mask(table == ""), {})[0]
