"""Predicts from fitted weights with NumPy alone, and weighs the chance that a modality is in conflict."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mrlns_jax.plus import fusion
from mrlns_jax.plus.features import Weights, read_columns, softened, used
from mrlns_jax.plus.fitting import expert_outputs, outlier_scores
from mrlns_jax.plus.networks import encode
from mrlns_jax.plus.samples import in_blocks


class NoModalityWarning(UserWarning):
    """Some rows have nothing to predict from. An audit, which hides modalities on purpose, may ignore it."""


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


class _Fused(NamedTuple):
    """B×K outputs, and the held-out loss of their patterns, which for values is the variance."""

    outputs: np.ndarray
    loss: np.ndarray


def _disagreement(alone: np.ndarray, variances: np.ndarray, prior: np.ndarray, variance: float) -> np.ndarray:
    """M×B: −log Σ_y p₋ₘ(y)·pₘ(y)/π(y), how much likelier it is that m describes another sample than this.

    pₘ comes from the M×B×K outputs `alone`, and p₋ₘ is π·Π pⱼ/π over the others. So the result is large for
    the modality without which the rest agree best. For values the pₘ are Gaussians of M×B `variances`, π is
    one of that `variance`, and the sum is an integral.
    """
    base = fusion.constant(prior)
    if len(prior) > 1:
        rest = fusion.log_softmax(base + np.sum(alone - base, axis=0) - (alone - base))
        return -np.logaddexp.reduce(rest + alone - base, axis=2)

    def log_mass(shift: np.ndarray, precision: np.ndarray) -> np.ndarray:
        return (shift**2 / (precision + 1 / variance) - np.log1p(precision * variance)) / 2

    gained = np.maximum(1 / variances - 1 / variance, 0)
    own = np.stack([(alone - base)[..., 0] * (gained + 1 / variance), gained])
    whole = own.sum(axis=1, keepdims=True)
    return log_mass(*own) + log_mass(*(whole - own)) - log_mass(*whole)


def _shares(evidence: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """B×(1+M): the chance that no modality conflicts, and that each does, with odds rate·(exp(evidence) − 1).

    Only odds beyond the prior ones count, so modalities that say nothing of each other change nothing.
    """
    top = evidence.max(axis=1, keepdims=True) * (rates > 0)
    odds = np.hstack([np.exp(-top), rates * (np.exp(np.minimum(evidence - top, 0)) - np.exp(-top))])
    return odds / odds.sum(axis=1, keepdims=True)


class _Mixture(NamedTuple):
    """The B×K `outputs`, the B×M modalities `seen` and their chances of conflict, and two M×B×K outputs."""

    outputs: np.ndarray
    seen: np.ndarray
    conflict: np.ndarray
    alone: np.ndarray
    without: np.ndarray


def _mixture(weights: Weights, xs: list[np.ndarray], present: np.ndarray) -> _Mixture:
    """Mixes the output of all modalities with those that leave one out, by the odds that it conflicts."""
    (own, joint), prior, rate = (
        expert_outputs(weights["experts"], xs),
        weights["prior"],
        weights["conflict_rate"],
    )
    # A modality that is far outside its training distribution is set aside, unless none would be left.
    far = present & (outlier_scores(xs) > weights["reach"]) & (rate > 0)
    far &= (present & ~far).any(axis=1, keepdims=True)
    seen = present & ~far

    def fuse(mask: np.ndarray) -> _Fused:
        fitted = fusion.weights_for(weights["fusion"], mask)
        return _Fused(fusion.fused(fitted, fusion.stacked(own, joint(mask), mask)), fitted["loss"])

    singles = np.eye(len(xs), dtype=bool)
    alone, variances = map(np.stack, zip(*(fuse(seen & single) for single in singles), strict=True))
    without = alone[::-1] if len(xs) == 2 else np.stack([fuse(seen & ~single).outputs for single in singles])
    candidates = np.concatenate([fuse(seen).outputs[None], without])
    variance, count = weights["fusion"]["loss"][0], seen.sum(axis=1, keepdims=True)  # Pattern 0 is empty.
    evidence = np.where(seen & (count > 1), _disagreement(alone, variances, prior, variance).T, 0)
    shares = _shares(np.maximum(evidence, 0), rate / np.maximum(count, 1))
    mixed = np.einsum("bh,hbk->bk", shares, np.exp(candidates) if len(prior) > 1 else candidates)
    mixed = np.log(np.maximum(mixed, 1e-300)) if len(prior) > 1 else mixed
    return _Mixture(mixed, seen, np.where(far, 1, shares[:, 1:]), alone, without)


def _parts(mixture: _Mixture, prior: np.ndarray) -> np.ndarray:
    """B×M parts. What they leave of the total is shared among the modalities by the size of their effects."""
    rows, chosen = np.arange(len(mixture.outputs)), mixture.outputs.argmax(axis=1)
    whole, base = mixture.outputs[rows, chosen, None], fusion.constant(prior)[chosen, None]
    first = np.where(mixture.seen, mixture.alone[:, rows, chosen].T - base, 0)
    last = np.where(mixture.seen, whole - mixture.without[:, rows, chosen].T, 0)
    parts, sizes = (first + last) / 2, np.abs(first) + np.abs(last) + 1e-12 * mixture.seen
    shares = sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-12)
    return parts + shares * (whole - base - parts.sum(axis=1, keepdims=True))


def column_blocks(
    weights: Weights, inputs: Sequence[Any], present: np.ndarray, rows: np.ndarray | None
) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    """The columns and the presence mask of the modalities that the model uses, by blocks of `rows`."""
    rows = np.arange(len(present)) if rows is None else np.asarray(rows)
    if present.shape[1:] != (len(inputs),) or present.dtype != bool:
        raise ValueError(f"present must be N×{len(inputs)} booleans, not {present.shape} of {present.dtype}.")
    if len(rows) == 0:
        raise ValueError("There are no rows to predict. Give at least one.")
    if empty := np.sum(~present[rows][:, used(weights["columns"])].any(axis=1)):
        message = (
            f"{empty} of the rows have no modality that the model knows, and get its constant prediction."
        )
        warnings.warn(message, NoModalityWarning, stacklevel=2)
    return (read_columns(weights["columns"], inputs, present, block) for block in in_blocks(rows))


def joined_outputs(parts: Sequence[np.ndarray]) -> np.ndarray:
    """N×K log-probabilities, or N values, from blocks of outputs."""
    whole = np.concatenate(parts)
    return whole if whole.shape[1] > 1 else whole[:, 0]


def outputs(
    weights: Weights, inputs: Sequence[Any], present: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """N×K log-probabilities, or N values, for `rows` (by default all).

    Only the modalities that are `present` count, whatever the others hold. A row with none gets the prior.
    """
    blocks = column_blocks(weights, inputs, present, rows)
    return joined_outputs([_mixture(weights, *block).outputs for block in blocks])


def explain(
    weights: Weights, inputs: Sequence[Any], present: np.ndarray, rows: np.ndarray | None = None
) -> Explanation:
    """Each modality's part in the predictions that `outputs` gives, and the chance that it conflicts."""
    mixtures = (_mixture(weights, *block) for block in column_blocks(weights, inputs, present, rows))
    found = np.hstack([[_parts(mixture, weights["prior"]), mixture.conflict] for mixture in mixtures])
    whole = np.zeros((*found.shape[:2], len(inputs)))
    whole[..., used(weights["columns"])] = found
    return Explanation(*whole)


def codes(
    weights: Weights, inputs: Sequence[Any], present: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """N×M×width: the hidden features in the first fold's network, zero where a modality is absent.

    The folds' networks order their features differently, so a mean over them would mean nothing.
    """
    experts = weights["experts"]
    if "networks" not in experts:
        raise ValueError("Only the networks have codes. Fit again with them among the experts.")
    found = np.hstack(
        [
            encode(experts["networks"]["folds"]["0"], softened(experts["softening"], xs)) * seen.T[..., None]
            for xs, seen in column_blocks(weights, inputs, present, rows)
        ]
    )
    whole = np.zeros((found.shape[1], len(inputs), found.shape[2]), np.float32)
    whole[:, used(weights["columns"])] = found.swapaxes(0, 1)
    return whole
