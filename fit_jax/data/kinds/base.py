"""What every kind of input offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sweep_jax.blocks import blocks, per_row


@dataclass(frozen=True)
class Encoding(ABC):
    """Turns one input's values into the numbers that a model reads. Its fields are in JSON's types.

    Attributes:
        name: The input's name.
        shape: The shape of one encoded row.
        offset: What is subtracted from the values.
        scale: What they are then divided by.
        unseen: Whether no training row had this input. Every later row then counts as lacking it.
    """

    name: str
    shape: Sequence[int]
    offset: Any = 0.0
    scale: Any = 1.0
    unseen: bool = False

    @classmethod
    @abstractmethod
    def fit(cls, name: str, values: Any, train: np.ndarray) -> Self:
        """Learns the encoding from the rows `train` of `values`."""

    @abstractmethod
    def apply(self, values: Any) -> Any:
        """Returns float32 rows, which are `Lazy` if large. Raises `ValueError` for values that do not fit."""

    def present(self, values: Any) -> np.ndarray:
        """Marks the rows of the user's values that have this input. The others are all NaN."""
        had = per_row(lambda block: ~np.isnan(block.reshape(len(block), -1)).all(axis=1), values)
        return had & (not self.unseen)

    def column_kinds(self) -> dict[str, str]:
        """Returns the kind of each column, if the columns have kinds of their own."""
        return {}

    def proportional(self) -> np.ndarray | None:
        """Marks the encoded columns that a model must not scale one by one, such as words, if any are."""
        return None

    def structure(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns, for each encoded column, the category whose level it marks and the flag of its gaps.

        A category is given by a number of its own, and a flag by its place. Both are −1 where there is none,
        and both are empty for a kind that has neither.
        """
        return np.arange(0), np.arange(0)

    def blank(self) -> Any:
        """Returns one encoded row of zeros."""
        return np.zeros((1, *self.shape), np.float32)

    def undo(self, encoded: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Returns encoded rows in the shape and range of the user's values `like`."""
        return (encoded * np.array(self.scale) + self.offset).reshape(like.shape)

    def check_shape(self, given: Sequence[int], trained: Sequence[int]) -> None:
        if tuple(given) != tuple(trained):
            found, wanted = ("×".join(map(str, shape)) for shape in (given, trained))
            raise ValueError(f"'{self.name}' has {found} features, but the model was trained on {wanted}.")


def moments(parts: Iterable[np.ndarray]) -> tuple[list[float], list[float]]:
    """Returns each column's mean and deviation (1 if it is constant), or 0 and 1 if it has no value."""
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    for block in filter(len, parts):
        with np.errstate(invalid="ignore", divide="ignore"):
            scaler.partial_fit(block.astype(np.float64))
        # A column that is empty so far would spoil what later blocks add.
        scaler.mean_, scaler.var_ = np.nan_to_num(scaler.mean_), np.nan_to_num(scaler.var_)
    if not hasattr(scaler, "mean_"):
        return [0.0], [1.0]
    return scaler.mean_.tolist(), np.nan_to_num(scaler.scale_, nan=1).tolist()


def known_rows(block: np.ndarray) -> np.ndarray:
    """Returns the rows that are not all NaN, flattened."""
    flat = block.reshape(len(block), -1)
    return flat[~np.isnan(flat).all(axis=1)]


def has_gaps(values: Any) -> bool:
    """Returns whether a row has NaN in some cells but not in all."""
    return values.dtype.kind == "f" and any(np.isnan(known_rows(block)).any() for block in blocks(values))
