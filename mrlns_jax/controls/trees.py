"""The control `trees`: tuned extra trees on the joined columns, kept as plain arrays."""

import itertools
import math

import numpy as np

from mrlns_jax.controls.base import Control, tuning_splits
from mrlns_jax.experts.features import Arrays, joined
from mrlns_jax.experts.forest import forest_mean, grow, packed
from mrlns_jax.experts.table import FeatureTable, Rows

_TREES = 200
_TUNING_TREES = 60  # for each setting, over all splits
_LEAF_ROWS = (1, 5)
_MAX_TRIED = 64


def _grown(table: Rows, count: int, seed: int, settings: dict[str, int]) -> list[Arrays]:
    rows = np.arange(len(table.rows))
    return grow(joined(table.xs, table.present), table, rows, count, seed, n_jobs=-1, **settings)


def _error(splits: list[tuple[Rows, Rows]], seed: int, settings: dict[str, int]) -> float:
    """The held-out squared error of an endless forest: the product of two small forests' errors."""
    total, half = 0.0, math.ceil(_TUNING_TREES / len(splits) / 2)
    for part, held in splits:
        trees, x = _grown(part, 2 * half, seed, settings), joined(held.xs, held.present)
        first, second = (forest_mean(packed(own), x) - held.targets for own in (trees[:half], trees[half:]))
        total += held.weights @ np.sum(first * second, axis=1)
    return total


class Trees(Control):
    """The validation rows, or else folds, choose the rows in a leaf and the columns tried at a split."""

    seeded = True

    def fit_table(self, table: FeatureTable, seed: int) -> Arrays:
        width, splits = sum(x.shape[1] for x in table.train.xs), tuning_splits(table.train, table.valid)
        tried = sorted({math.isqrt(width), max(math.isqrt(width), min(width // 2, _MAX_TRIED))})
        grid = [{"min_samples_leaf": a, "max_features": b} for a, b in itertools.product(_LEAF_ROWS, tried)]
        seed = int(np.random.default_rng(seed).integers(2**31))
        best = min(grid, key=lambda settings: _error(splits, seed, settings))
        return {"forest": packed(_grown(table.train, _TREES, seed, best)), "prior": table.train.prior}

    def block_outputs(self, model: Arrays, xs: list[np.ndarray], seen: np.ndarray) -> np.ndarray:
        """One more tree votes for the prior, so no class is impossible.

        At a split on an absent modality, a row goes the way that training chose for gaps, or if it saw none,
        the way of a random training row.
        """
        prior, count = model["prior"], len(model["forest"]["roots"])
        mean = np.where(
            seen.any(axis=1, keepdims=True), forest_mean(model["forest"], joined(xs, seen)), prior
        )
        return np.log((count * mean + prior) / (count + 1)) if len(prior) > 1 else mean
