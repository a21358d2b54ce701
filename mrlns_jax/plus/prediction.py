"""Predictions, their explanations and their intervals or sets, from fitted weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fit_jax.data.dataset import Dataset
from mrlns_jax.experts.features import Arrays, used, within_limits
from mrlns_jax.experts.table import baseline, column_blocks
from mrlns_jax.plus import calibration, conflict
from mrlns_jax.plus.opinions import Experts, Opinions

_NEGLIGIBLE = 1e-4  # a chance of conflict that is not worth predicting without each modality


class Explanation(NamedTuple):
    """Two N×M arrays, both zero where a modality is absent.

    Attributes:
        parts: Each modality's part in the log-probability of the predicted class, or in the value. A row's
            parts add up to that output less the log prior of the class, or less the mean value. They
            average what it adds alone and what it adds last, which for two modalities is Shapley's value.
        conflict: The chance that the modality belongs to another sample or is corrupt. It is the weight of
            the prediction that leaves the modality out.
    """

    parts: np.ndarray
    conflict: np.ndarray


class _Mixture(NamedTuple):
    """The B×K `outputs`, the B×M modalities `seen`, their chances of conflict and their M×B×K outputs."""

    outputs: np.ndarray
    seen: np.ndarray
    conflict: np.ndarray
    alone: np.ndarray
    opinions: Opinions


def _mixture(experts: Experts, weights: Arrays, xs: list[np.ndarray], present: np.ndarray) -> _Mixture:
    """Mixes the output of all modalities with those that leave one out, by the odds that it conflicts."""
    opinions, prior, singles = Opinions(experts, weights, xs), weights["prior"], np.eye(len(xs), dtype=bool)
    alone, variances = map(
        np.stack, zip(*(opinions.fused(present & single) for single in singles), strict=True)
    )
    shares = conflict.shares(weights, xs, present, alone, variances)
    outputs, rows = opinions.expected(present), np.flatnonzero(shares[:, 0] < 1 - _NEGLIGIBLE)
    if len(rows):
        if len(xs) == 2:
            without = alone[::-1, rows]
        else:
            doubtful = Opinions(experts, weights, [x[rows] for x in xs])
            without = np.stack([doubtful.fused(present[rows] & ~single).outputs for single in singles])
        candidates = np.concatenate([outputs[None, rows], opinions.shifted(without, present[rows])])
        mixed = np.einsum("bh,hbk->bk", shares[rows], np.exp(candidates) if len(prior) > 1 else candidates)
        outputs[rows] = np.log(np.maximum(mixed, 1e-300)) if len(prior) > 1 else mixed
    return _Mixture(outputs, present, shares[:, 1:], alone, opinions)


def _parts(mixture: _Mixture, prior: np.ndarray) -> np.ndarray:
    """B×M parts. What they leave of the total is shared among the modalities by the size of their effects."""
    rows, chosen = np.arange(len(mixture.outputs)), mixture.outputs.argmax(axis=1)
    whole, base = mixture.outputs[rows, chosen, None], baseline(prior)[chosen, None]
    first = np.where(mixture.seen, mixture.alone[:, rows, chosen].T - base, 0)
    singles = np.eye(mixture.seen.shape[1], dtype=bool)
    without = np.stack([mixture.opinions.fused(mixture.seen & ~single).outputs for single in singles])
    last = np.where(mixture.seen, whole - without[:, rows, chosen].T, 0)
    parts, sizes = (first + last) / 2, np.abs(first) + np.abs(last) + 1e-12 * mixture.seen
    shares = sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-12)
    return parts + shares * (whole - base - parts.sum(axis=1, keepdims=True))


def outputs(experts: Experts, weights: Arrays, data: Dataset, rows: np.ndarray) -> np.ndarray:
    """N×K log-probabilities, or N×1 values. A row without any modality gets the prior."""
    blocks = column_blocks(weights["columns"], data, rows)
    return np.concatenate([_mixture(experts, weights, *block).outputs for block in blocks])


def subset_outputs(
    experts: Experts, weights: Arrays, data: Dataset, rows: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Applies the experts once, and returns a function from a mask of M modalities to their N×K outputs.

    Those are the outputs if no row had the other modalities, with no search for conflicts.
    """
    blocks, places = column_blocks(weights["columns"], data, rows), used(weights["columns"])
    parts = [(Opinions(experts, weights, xs).fused, present) for xs, present in blocks]
    return lambda subset: np.concatenate([fuse(present & subset[places]).outputs for fuse, present in parts])


def _beyond_limits(models: Arrays, xs: list[np.ndarray], present: np.ndarray) -> np.ndarray:
    """B×1: how far the linear experts would move each value, if they followed it past the training range."""
    if "linear" not in models:
        return np.zeros((len(present), 1))
    excess = [x - inside for x, inside in zip(xs, within_limits(models["limits"], xs), strict=True)]
    return np.hstack(excess) @ models["linear"]["joint" if len(xs) > 1 else "0"]["slope"]


def regions(
    experts: Experts, weights: Arrays, data: Dataset, rows: np.ndarray, coverage: float
) -> np.ndarray:
    """N×K booleans for the classes that may be right, or the N×2 ends of an interval."""
    parts = []
    for xs, present in column_blocks(weights["columns"], data, rows):
        mixture = _mixture(experts, weights, xs, present)
        limits = calibration.thresholds(weights["calibration"], present, coverage)[:, None]
        calibrated = mixture.opinions.expected(present)
        if len(weights["prior"]) > 1:
            chosen = -calibrated <= limits
            # A conflict may have changed the prediction, which a set that is not empty must hold.
            chosen[np.arange(len(chosen)), mixture.outputs.argmax(axis=1)] |= chosen.any(axis=1)
            parts.append(chosen)
            continue
        half = limits * calibration.difficulties(weights, xs, present, calibrated)[:, None]
        centres = np.hstack([calibrated, calibrated + _beyond_limits(weights["experts"], xs, present)])
        ends = np.hstack([centres - half, centres + half, mixture.outputs])
        parts.append(np.column_stack([ends.min(axis=1), ends.max(axis=1)]))
    return np.concatenate(parts)


def explain(experts: Experts, weights: Arrays, data: Dataset) -> Explanation:
    """Each modality's part in the predictions that `outputs` gives, and the chance that it conflicts."""
    blocks = column_blocks(weights["columns"], data, np.arange(len(data)))
    mixtures = (_mixture(experts, weights, *block) for block in blocks)
    found = np.hstack([[_parts(mixture, weights["prior"]), mixture.conflict] for mixture in mixtures])
    whole = np.zeros((*found.shape[:2], len(data.inputs)))
    whole[..., used(weights["columns"])] = found
    return Explanation(*whole)
