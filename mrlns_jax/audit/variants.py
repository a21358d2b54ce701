"""Held-out rows with modalities taken away, exchanged or corrupted, and a fitted model's outputs on them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.fitted import Fitted
from fit_jax.frames import Frames
from mrlns_jax.training.predictor import block_size
from sweep_jax.blocks import blocks, take

ABSENT = -1

_NOISY, _EXCHANGED = 0.1, 0.4  # the shares of rows in the conflict protocol
_BLOCKS_AT_ONCE = 4


class Variant(NamedTuple):
    """R rows put together from a dataset's.

    Attributes:
        sources: R×M: the row that each modality comes from, or `ABSENT`.
        noisy: R×M: true where a modality gets Gaussian noise of half each feature's range in training.
    """

    sources: np.ndarray
    noisy: np.ndarray | None = None


def unchanged(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """Returns the `sources` of the rows as they are."""
    return np.where(data.present[rows], rows[:, None], ABSENT)


def donors(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns, for each of the rows, a different one to take a modality from."""
    order = rng.permutation(len(rows))
    return rows[np.roll(order, 1)[np.argsort(order)]]


def with_missing(data: Dataset, rows: np.ndarray, rng: np.random.Generator) -> Variant:
    """Removes each modality of a row with probability ½, but always keeps at least one."""
    sources, present = unchanged(data, rows), data.present[rows]
    kept = np.zeros_like(present)
    while len(again := np.flatnonzero(present.any(axis=1) & ~kept.any(axis=1))):
        kept[again] = present[again] & (rng.random(kept[again].shape) < 0.5)
    return Variant(np.where(kept, sources, ABSENT))


def with_conflict(data: Dataset, rows: np.ndarray, rng: np.random.Generator, classes: bool) -> Variant:
    """Corrupts the rows by the conflict protocol of ECML (Xu et al., 2024).

    In 10% of the rows, between none and all but one of the modalities get noise. In 40%, one modality is
    replaced by that of a row from the next class or, in regression, of any other row.
    """
    sources, others = unchanged(data, rows), donors(rows, rng)
    count, modalities = sources.shape
    if classes:
        _, numbers, sizes = np.unique(data.labels[rows], return_inverse=True, return_counts=True)
        following = (numbers + 1) % len(sizes)
        places = (np.cumsum(sizes) - sizes)[following] + rng.integers(sizes[following])
        others = rows[np.argsort(numbers, kind="stable")[places]]
    chosen = rng.permutation(count)[: round(_EXCHANGED * count)]
    which = rng.integers(modalities, size=len(chosen))
    offered = unchanged(data, others[chosen])[np.arange(len(chosen)), which]
    sources[chosen, which] = np.where(offered == ABSENT, sources[chosen, which], offered)
    how_many = np.where(rng.permutation(count) < _NOISY * count, rng.integers(modalities, size=count), 0)
    return Variant(sources, rng.random(sources.shape).argsort(axis=1) < how_many[:, None])


def _half_ranges(data: Dataset) -> list[np.ndarray]:
    def half_range(x: Any) -> np.ndarray:
        values, axes = (x.values, (0, 1)) if isinstance(x, Frames) else (x, 0)
        lows, highs = zip(
            *((b.min(axes), b.max(axes)) for b in blocks(values, data.split.train)), strict=True
        )
        return (np.max(highs, axis=0) - np.min(lows, axis=0)) / 2

    return [half_range(x) for x in data.values]


def _only(rows: np.ndarray, x: np.ndarray) -> np.ndarray:
    return x * rows.reshape(-1, *[1] * (x.ndim - 1))


def outputs_of(fitted: Fitted, data: Dataset, variant: Variant, seed: int = 0) -> np.ndarray:
    """Returns the model's outputs for a variant. An absent modality acts as a row of NaN would."""
    rng, size, parts = np.random.default_rng(seed), _BLOCKS_AT_ONCE * block_size(data.values), []
    deviations = None if variant.noisy is None else _half_ranges(data)
    for first in range(0, len(variant.sources), size):
        (sources, noisy), inputs = take(variant, slice(first, first + size)), {}
        for m, (name, each) in enumerate(data.inputs.items()):
            present = sources[:, m] != ABSENT
            x = jax.tree.map(lambda leaf, rows=present: _only(rows, leaf), take(each.values, sources[:, m]))
            if deviations is not None:
                values = x.values if isinstance(x, Frames) else x
                noise = _only(noisy[:, m] & present, rng.standard_normal(values.shape, np.float32))
                values += noise * deviations[m] * (np.asarray(x.mask) if isinstance(x, Frames) else 1)
            inputs[name] = each._replace(values=x, present=present)
        parts.append(fitted.model.outputs(fitted.weights, Dataset(inputs), np.arange(len(sources))))
    return np.concatenate(parts)
