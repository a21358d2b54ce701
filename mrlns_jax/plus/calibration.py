"""Conformal intervals and sets, calibrated on held-out rows for each pattern of modalities.

A row's score is −log p of its class, or its absolute error divided by how hard the row is. A new row gets
every class or value whose score would be below the wanted quantile of the held-out scores of its pattern.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from mrlns_jax.experts import boosters
from mrlns_jax.experts.features import Arrays, joined, raw
from mrlns_jax.experts.table import Rows, in_blocks
from mrlns_jax.plus import fusion
from mrlns_jax.plus.opinions import Experts, Opinions

_ALL_PATTERNS = 6  # Up to this many modalities, every pattern is calibrated.
_REAL_PATTERNS = 16  # Beyond that, so are this many of the commonest in training.
_SIZES = 8
_ENOUGH_ROWS = 100  # that really have a pattern, to calibrate it on them alone
_LEVELS = np.linspace(0, 1, 401)
_DIFFICULTY_ROWS, _EASIEST = 8000, 0.1
_DIFFICULTY = {"objective": "poisson", "num_leaves": 8, "learning_rate": 0.15, "min_data_in_leaf": 40}


def _patterns(present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the patterns to calibrate, and the numbers of modalities that stand for all others."""
    if (count := present.shape[1]) <= _ALL_PATTERNS:
        return np.array(list(itertools.product([False, True], repeat=count))), np.arange(0)
    real, counts = np.unique(present, axis=0, return_counts=True)
    commonest = real[np.argsort(-counts, kind="stable")[:_REAL_PATTERNS]]
    simplest = np.vstack([np.zeros(count, bool), np.eye(count, dtype=bool), np.ones(count, bool)])
    sizes = np.unique(np.geomspace(2, count - 1, _SIZES).round().astype(int))
    return np.unique(np.vstack([simplest, commonest]), axis=0), sizes


def _worth(scores: np.ndarray, groups: np.ndarray) -> float:
    """Returns how many independent rows these are worth, given how alike the ranks within a group are."""
    members, ranks = np.unique(groups, return_inverse=True)[1], scipy.stats.rankdata(scores)
    ranks -= ranks.mean()
    inflation = np.square(np.bincount(members, ranks)).sum() / max(ranks @ ranks, 1e-12)
    return float(np.clip(len(scores) / max(inflation, 1), members.max() + 1, len(scores)))


def _features(xs: Sequence[np.ndarray], seen: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.hstack([outputs, seen.sum(axis=1, keepdims=True), joined(xs, seen)])


def _fit_difficulty(
    xs: Sequence[np.ndarray], table: Rows, masks: np.ndarray, outputs: np.ndarray, rng: np.random.Generator
) -> tuple[Arrays, np.ndarray]:
    """Fits small trees to each row's error relative to its pattern's, once on each half of the folds.

    Returns them, with the P×N difficulties that each gives the half that it has not seen.
    """
    errors = np.abs(outputs[..., 0] - table.targets[:, 0])
    errors /= np.maximum(errors.mean(axis=1, keepdims=True), 1e-12)
    trees, found = {}, np.zeros(errors.shape)
    for half in (0, 1):
        own, others = np.flatnonzero(table.folds % 2 == half), np.flatnonzero(table.folds % 2 != half)
        # Each row comes once as it is, and once under a random pattern.
        rows = np.tile(rng.permutation(own)[: _DIFFICULTY_ROWS // 2], 2)
        slots = rng.integers(len(masks), size=len(rows))
        slots[: len(rows) // 2] = masks.sum(axis=(1, 2)).argmax()
        x = _features([x[rows] for x in xs], masks[slots, rows], outputs[slots, rows])
        settings = boosters.parameters(x, 0, **_DIFFICULTY, feature_fraction=min(1.0, 32 / x.shape[1]))
        trees[str(half)] = boosters.grown(settings, x, errors[slots, rows] + _EASIEST, 40)
        for slot, mask in enumerate(masks):
            x = _features([x[others] for x in xs], mask[others], outputs[slot, others])
            found[slot, others] = np.exp(boosters.scores(trees[str(half)], x)[:, 0])
    return trees, found


def calibrate(
    experts: Experts,
    weights: Arrays,
    models: Mapping[int, Arrays],
    table: Rows,
    trusted: np.ndarray,
    seed: int,
) -> Arrays:
    """Returns each pattern's quantiles of the scores, and how many independent rows are behind them.

    Args:
        experts: The families.
        weights: The fitted model.
        models: By fold, experts that have not seen its rows.
        table: Those rows, with the targets that the fusion has.
        trusted: The rows whose held-out errors are like those of new rows.
        seed: Decides the patterns of many modalities that share their quantiles.
    """
    rng, shape, (patterns, sizes) = (
        np.random.default_rng([seed, 1]),
        table.present.shape,
        _patterns(table.present),
    )
    wanted = [np.broadcast_to(pattern, shape) for pattern in patterns]
    wanted += fusion.random_masks(table.present, sizes, rng)
    masks = np.array(wanted) & table.present
    outputs = np.zeros((len(masks), *table.targets.shape))
    for fold in np.unique(table.folds):
        for block in in_blocks(np.flatnonzero(table.folds == fold)):
            opinions = Opinions(experts, weights | {"experts": models[fold]}, [x[block] for x in table.xs])
            outputs[:, block] = [opinions.expected(mask[block]) for mask in masks]
    fitted: Arrays = {"patterns": patterns}
    if table.targets.shape[1] > 1:
        scores = -np.sum(outputs * table.targets, axis=2)
    else:
        xs = raw(weights["experts"]["structure"], table.xs)
        fitted["difficulty"], difficulty = _fit_difficulty(xs, table, masks, outputs, rng)
        scores = np.abs(outputs - table.targets)[..., 0] / difficulty
    quantiles, worth = [], []
    for mask, own in zip(wanted, scores, strict=True):
        exact = np.flatnonzero(trusted & (table.present == mask).all(axis=1))
        rows = exact if len(exact) >= _ENOUGH_ROWS else fusion.rows_with(table.present, mask, trusted)
        quantiles.append(np.interp(_LEVELS, np.arange(1, len(rows) + 1) / len(rows), np.sort(own[rows])))
        worth.append(_worth(own[rows], table.groups[rows]))
    # Each number of modalities gets the quantiles of the nearest size below it.
    below = len(patterns) + np.searchsorted(sizes, np.arange(2, sizes.max(initial=0) + 1), "right") - 1
    places = np.append(np.arange(len(patterns)), below)
    return fitted | {"quantiles": np.array(quantiles)[places], "worth": np.array(worth)[places]}


def thresholds(fitted: Arrays, seen: np.ndarray, coverage: float) -> np.ndarray:
    """Returns each row's largest score. It is infinite if the held-out rows are too few for this coverage."""
    levels = coverage * (1 + 1 / fitted["worth"])
    found = [
        np.interp(level, _LEVELS, own, right=np.inf)
        for level, own in zip(levels, fitted["quantiles"], strict=True)
    ]
    return np.array(found)[fusion.slots(seen, fitted["patterns"])]


def difficulties(weights: Arrays, xs: list[np.ndarray], seen: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Returns how large each row's error is likely to be, beside others of its pattern."""
    x = _features(raw(weights["experts"]["structure"], xs), seen, outputs)
    halves = weights["calibration"]["difficulty"].values()
    return np.mean([np.exp(boosters.scores(trees, x)[:, 0]) for trees in halves], axis=0)
