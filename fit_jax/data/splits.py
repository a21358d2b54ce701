"""Divides rows into those to train, validate and test on."""

from typing import NamedTuple

import numpy as np

_MIN_TO_VALIDATE = 5


class Split(NamedTuple):
    """The row numbers of each part."""

    train: np.ndarray = np.arange(0)
    valid: np.ndarray = np.arange(0)
    test: np.ndarray = np.arange(0)

    @property
    def sizes(self) -> str:
        return "{:,} training, {:,} validation and {:,} test rows".format(*map(len, self))


def hold_out(
    rows: np.ndarray, strata: np.ndarray, share: float, seed: int = 0, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows that are kept, and a random `share` of each stratum.

    With `groups` it holds out a share of those, and at least one of two or more. `strata` and `groups` are
    indexed by row.
    """
    if groups is not None:
        _, first, members = np.unique(groups[rows], return_index=True, return_inverse=True)
        count = len(first)
        share = float(np.clip(share, 1 / count if share and count > 1 else 0, 1 - 1 / count))
        held = np.isin(members, hold_out(np.arange(count), strata[rows[first]], share, seed)[1])
        return rows[~held], rows[held]
    shuffled = np.random.default_rng(seed).permutation(rows)
    ordered = shuffled[np.argsort(strata[shuffled], kind="stable")]
    held = np.diff(np.floor(share * np.arange(len(rows) + 1) + 0.5)) > 0
    return np.sort(ordered[~held]), np.sort(ordered[held])


def validation_split(strata: np.ndarray, share: float, seed: int, groups: np.ndarray | None = None) -> Split:
    """Holds out validation rows, unless they would be too few. Every stratum keeps a training row."""
    rows = np.arange(len(strata))
    train, valid = hold_out(rows, strata, share, seed, groups)
    unseen = valid[~np.isin(strata[valid], strata[train])]
    valid = np.setdiff1d(valid, unseen) if groups is None else valid[~np.isin(groups[valid], groups[unseen])]
    return Split(rows) if len(valid) < _MIN_TO_VALIDATE else Split(np.setdiff1d(rows, valid), valid)


def assign_folds(targets: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns each row's fold. Groups stay whole, and the folds are similar in size and in labels.

    `targets` is N×K, with one-hot classes or one column of values.
    """
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(members, column) for column in targets.T], axis=1) / sizes[:, None]
    strata = means.argmax(axis=1) if targets.shape[1] > 1 else means[:, 0]
    rng = np.random.default_rng(seed)
    order = np.lexsort((rng.random(len(sizes)), strata))
    folds, filled = np.zeros(len(sizes), int), np.zeros(count)
    for first in range(0, len(order), count):
        # Groups with similar labels go to different folds, and the largest to the emptiest.
        dealt = order[first : first + count]
        dealt = dealt[np.lexsort((rng.random(len(dealt)), -sizes[dealt]))]
        folds[dealt] = np.argsort(filled, kind="stable")[: len(dealt)]
        filled[folds[dealt]] += sizes[dealt]
    return folds[members]


def cross_validation(
    labels: np.ndarray, classes: bool, groups: np.ndarray | None, count: int, seed: int = 0
) -> list[Split]:
    """Returns `count` splits into training and test rows. `labels` are class numbers or values."""
    units = np.arange(len(labels)) if groups is None else groups
    if (found := len(np.unique(units))) < count:
        noun = "rows" if groups is None else "groups"
        raise ValueError(f"{count} folds need {count} {noun}, and there are {found}. Ask for fewer folds.")
    targets = labels[:, None] == np.unique(labels) if classes else labels[:, None]
    folds = assign_folds(targets, units, count, seed)
    return [Split(np.flatnonzero(folds != k), test=np.flatnonzero(folds == k)) for k in range(count)]


def shared_groups(split: Split, groups: np.ndarray) -> np.ndarray:
    """Returns the groups that have rows in more than one part."""
    found, parts = np.unique(np.concatenate([np.unique(groups[rows]) for rows in split]), return_counts=True)
    return found[parts > 1]
