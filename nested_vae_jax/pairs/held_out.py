"""Holds some pairs out of training and scores a code on them, so that memorising pairs gains nothing."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fit_jax.data.dataset import Dataset
from fit_jax.data.splits import Split, hold_out

_GROUP_SHARE, _ROW_SHARE = 1 / 6, 1 / 10
_MAX_ROWS, _MAX_PAIRS = 500, 1000
_MIN_PAIRS = 5
_MANY_GROUPS, _SMALL_GROUP = 12, 50
_MAX_CORRELATION = 0.9999
_MIN_SCALE = 0.25  # No coordinate is scaled to zero, since a group that was never paired may need it.


class HeldPairs(NamedTuple):
    """The held-out pairs.

    Attributes:
        rows: The sorted numbers of the held-out rows.
        pairs: The Q pairs, as a 2×Q array of indices into `rows`.
        unrelated: A Q×Q mask that is true where pair i's first member and pair j's second differ in group.
    """

    rows: np.ndarray
    pairs: np.ndarray
    unrelated: np.ndarray

    def scales(self, codes: np.ndarray) -> np.ndarray:
        """Returns √(ρ/(1 − ρ²)) for each coordinate, where ρ is the share of its variance that pairs share.

        For standard Gaussian coordinates, that makes the squared distance the evidence against a pair. The
        coordinates come in falling order of ρ, and the scales are smoothed to fall too.
        """
        from sklearn.isotonic import isotonic_regression

        within, total = np.square(np.subtract(*codes[self.pairs])).mean(axis=0) / 2, codes.var(axis=0)
        rho = isotonic_regression((total - within) / (total + 1e-12), increasing=False)
        rho = rho.clip(0, _MAX_CORRELATION)
        return np.maximum(np.sqrt(rho / (1 - rho**2)), _MIN_SCALE)

    def error(self, codes: np.ndarray) -> float:
        """Returns the fraction of unrelated rows that are closer to a row than its partner is."""
        distances = scipy.spatial.distance.cdist(*codes[self.pairs])
        own = distances.diagonal()
        wrong = np.sign(own[:, None] - distances) + np.sign(own - distances)
        return float(0.5 + wrong[self.unrelated].mean() / 4)

    def threshold(self, codes: np.ndarray) -> float:
        """Returns the median of the thresholds that best separate pairs from unrelated rows."""
        distances = scipy.spatial.distance.cdist(*codes[self.pairs])
        near, far = np.sort(distances.diagonal()), np.sort(distances[self.unrelated])
        tried = np.linspace(0, np.quantile(far, 0.9), 1000)
        gains = np.subtract(*(np.searchsorted(each, tried, "right") / len(each) for each in (near, far)))
        return float(np.median(tried[gains >= gains.max() - 0.02]))


class PairSplit(NamedTuple):
    """The data without the held-out rows, those rows' pairs, and whether whole groups were set aside."""

    rest: Dataset
    held: HeldPairs
    by_group: bool


def _pairs_of(data: Dataset, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns a 2×Q sample of the given pairs that include one of the rows, or else of the rows' pairs."""
    if data.pairs is not None:
        pairs = data.pairs[np.isin(data.pairs, rows).any(axis=1)]
        return pairs[rng.permutation(len(pairs))[:_MAX_PAIRS]].T
    rows = rows[np.lexsort((rng.random(len(rows)), data.groups[rows]))][: 4 * _MAX_ROWS]
    groups, cells = data.groups[rows], rows if data.domains is None else data.domains[rows]
    first, second = np.nonzero((groups[:, None] == groups) & (cells[:, None] < cells))
    # A large group has pairs by the square of its size, and should count only by its size.
    sort_keys = rng.exponential(size=len(first)) * np.bincount(groups)[groups[first]]
    return rows[np.stack([first, second])[:, np.argsort(sort_keys)[:_MAX_PAIRS]]]


def _held_out(data: Dataset, aside: np.ndarray, rng: np.random.Generator) -> HeldPairs:
    """Builds a `HeldPairs` from the rows that were set aside.

    Rows without a partner are included, since they may be of a type that the code must keep apart.
    """
    pairs = _pairs_of(data, aside, rng)
    rows = np.union1d(pairs, rng.permutation(aside)[: 2 * _MAX_ROWS])
    return HeldPairs(rows, np.searchsorted(rows, pairs), data.groups[pairs[0], None] != data.groups[pairs[1]])


def _can_pair(data: Dataset) -> bool:
    if data.pairs is not None:
        return len(data.pairs) >= _MIN_PAIRS
    rows = data.split.train
    cells = np.unique([data.groups[rows], rows if data.domains is None else data.domains[rows]], axis=1)
    return bool(np.sum(np.bincount(cells[0]) > 1) > 1)


def _split_at(data: Dataset, aside: np.ndarray, by_group: bool, rng: np.random.Generator) -> PairSplit | None:
    """Returns None if either part has too few pairs."""
    kept = None if data.pairs is None else data.pairs[~np.isin(data.pairs, aside).any(axis=1)]
    rest = replace(data, split=Split(np.setdiff1d(data.split.train, aside)), pairs=kept)
    held = _held_out(data, aside, rng)
    usable = held.pairs.shape[1] >= _MIN_PAIRS and held.unrelated.any() and _can_pair(rest)
    return PairSplit(rest, held, by_group) if usable else None


def given_split(data: Dataset, held_out: ArrayLike, seed: int) -> PairSplit:
    """Splits the data at the rows that a user's own training left out."""
    aside = np.unique(np.asarray(held_out))
    if aside.dtype.kind not in "iu" or not len(aside) or not 0 <= aside[0] <= aside[-1] < len(data):
        raise ValueError(f"held_out must be row numbers of the inputs, from 0 to {len(data) - 1}.")
    apart = not np.isin(data.groups[aside], np.delete(data.groups, aside)).any()
    if not (
        found := _split_at(data, aside, apart and not data.pairs_are_found, np.random.default_rng([seed, 3]))
    ):
        raise ValueError(
            f"The held-out rows, and the others, must each form {_MIN_PAIRS} pairs or more in several "
            "groups. If the groups are small, hold out whole ones."
        )
    return found


def split_pairs(data: Dataset, seed: int) -> PairSplit:
    """Splits the training data into a part to train on and held-out pairs.

    With many small groups, the model will probably be applied to new groups, so whole groups are held out.
    With a few large classes, some rows of each are. Data that is too small to split is scored on its own
    training pairs.
    """
    train, rng = data.split.train, np.random.default_rng([seed, 3])
    groups = np.unique(data.groups[train])
    by_group = not data.pairs_are_found and len(groups) >= max(_MANY_GROUPS, len(train) / _SMALL_GROUP)
    if by_group:
        share = min(_GROUP_SHARE, 2 * _MAX_ROWS / len(train))
        aside = train[np.isin(data.groups[train], rng.permutation(groups)[: round(share * len(groups))])]
    else:
        strata = np.zeros_like(data.groups) if data.pairs_are_found else data.groups
        share, copies = min(_ROW_SHARE, _MAX_ROWS / len(train)), getattr(data, "copies", None)
        aside = hold_out(train, strata, share, seed, copies)[1]
    if found := _split_at(data, aside, by_group, rng):
        return found
    held = _held_out(data, train, rng)
    if not held.unrelated.any():  # The pairs link all rows, so any two that are not a pair stand in.
        held = held._replace(unrelated=~np.eye(len(held.unrelated), dtype=bool) | (len(held.unrelated) == 1))
    return PairSplit(data, held, False)
