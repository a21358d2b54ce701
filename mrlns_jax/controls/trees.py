"""The control `trees`: tuned extra trees on the joined columns, kept as plain arrays."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mrlns_jax.plus.features import Weights
from mrlns_jax.plus.forest import forest_mean, grow, joined, packed
from mrlns_jax.plus.prediction import column_blocks, joined_outputs
from mrlns_jax.plus.samples import FOLDS, Samples, Table, tabulate, tuning_splits
from mrlns_jax.training.cross_validated import CrossValidated

_TREES = 200
_TUNING_TREES = 60  # for each setting, over all splits
_LEAF_ROWS = (1, 5)
_MAX_TRIED = 64


def _grown(table: Table, count: int, seed: int, settings: dict[str, int]) -> list[Weights]:
    rows = np.arange(len(table.rows))
    return grow(joined(table.xs, table.present), table, rows, count, seed, n_jobs=-1, **settings)


def _error(splits: list[tuple[Table, Table]], seed: int, settings: dict[str, int]) -> float:
    """The held-out squared error of an endless forest: the product of two small forests' errors."""
    total, half = 0.0, math.ceil(_TUNING_TREES / len(splits) / 2)
    for part, held in splits:
        trees, x = _grown(part, 2 * half, seed, settings), joined(held.xs, held.present)
        first, second = (forest_mean(packed(own), x) - held.targets for own in (trees[:half], trees[half:]))
        total += held.weights @ np.sum(first * second, axis=1)
    return total


def fit(samples: Samples, folds: int = FOLDS) -> Weights:
    """Tunes the rows in a leaf and the columns tried at a split, on the validation rows or else on folds."""
    columns, train, valid = tabulate(samples, folds)
    width, splits = sum(x.shape[1] for x in train.xs), tuning_splits(train, valid)
    tried = sorted({math.isqrt(width), max(math.isqrt(width), min(width // 2, _MAX_TRIED))})
    grid = [{"min_samples_leaf": a, "max_features": b} for a, b in itertools.product(_LEAF_ROWS, tried)]
    seed = int(np.random.default_rng(samples.seed).integers(2**31))
    best = min(grid, key=lambda settings: _error(splits, seed, settings))
    return {"columns": columns, "forest": packed(_grown(train, _TREES, seed, best)), "prior": train.prior}


def outputs(
    weights: Weights, inputs: Sequence[Any], present: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """N×K log-probabilities, or N values. One more tree votes for the prior, so no class is impossible.

    At a split on an absent modality, a row goes the way that training chose for gaps, or if it saw none, the
    way of a random training row.
    """
    prior, count, parts = weights["prior"], len(weights["forest"]["roots"]), []
    for xs, seen in column_blocks(weights, inputs, present, rows):
        mean = np.where(
            seen.any(axis=1, keepdims=True), forest_mean(weights["forest"], joined(xs, seen)), prior
        )
        parts.append(np.log((count * mean + prior) / (count + 1)) if len(prior) > 1 else mean)
    return joined_outputs(parts)


class Trees(CrossValidated):
    fit_samples, log_outputs = fit, outputs
