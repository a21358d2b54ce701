"""Predicts from fitted weights with NumPy alone, and weighs the chance that a modality is in conflict."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import scipy

from fit_jax.data.dataset import Dataset
from mrlns_jax.experts.base import Expert, ExpertOutputs
from mrlns_jax.experts.features import Arrays, softened, used
from mrlns_jax.experts.table import baseline, column_blocks
from mrlns_jax.plus import fusion

Experts = Mapping[str, Expert]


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


def expert_outputs(experts: Experts, models: Arrays, xs: list[np.ndarray]) -> ExpertOutputs:
    """What F families make of some rows: B×F×M×K own outputs, and B×F×K joint ones."""
    forms = {"plain": xs, "softened": softened(models["softening"], xs)}
    forms = {name: [x.astype(float) for x in form] for name, form in forms.items()}
    found = [expert.outputs(models[name], forms[expert.form]) for name, expert in experts.items()]
    own = np.stack([own for own, _ in found], axis=1)
    return own, lambda seen: np.stack([joint(seen) for _, joint in found], axis=1)


def outlier_scores(xs: list[np.ndarray]) -> np.ndarray:
    """B×M: each modality's mean squared distance from the training mean, which is about 1 for its like."""
    return np.stack([np.square(x).mean(axis=1, dtype=float) for x in xs], axis=1)


def _fusing(experts: Experts, weights: Arrays, xs: list[np.ndarray]) -> Callable[[np.ndarray], _Fused]:
    """Applies the experts once, and returns a function that fuses them for a B×M mask of modalities."""
    own, joint = expert_outputs(experts, weights["experts"], xs)

    def fuse(mask: np.ndarray) -> _Fused:
        fitted = fusion.weights_for(weights["fusion"], experts, mask)
        return _Fused(fusion.fused(fitted, fusion.stacked(own, joint(mask), mask)), fitted["loss"])

    return fuse


def _disagreement(alone: np.ndarray, variances: np.ndarray, prior: np.ndarray, variance: float) -> np.ndarray:
    """M×B: −log Σ_y p₋ₘ(y)·pₘ(y)/π(y), how much likelier it is that m describes another sample than this.

    pₘ comes from the M×B×K outputs `alone`, and p₋ₘ is π·Π pⱼ/π over the others. So the result is large for
    the modality without which the rest agree best. For values the pₘ are Gaussians of M×B `variances`, π is
    one of that `variance`, and the sum is an integral.
    """
    base = baseline(prior)
    if len(prior) > 1:
        rest = scipy.special.log_softmax(base + np.sum(alone - base, axis=0) - (alone - base), axis=2)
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


def _mixture(experts: Experts, weights: Arrays, xs: list[np.ndarray], present: np.ndarray) -> _Mixture:
    """Mixes the output of all modalities with those that leave one out, by the odds that it conflicts."""
    fuse, prior, rate = _fusing(experts, weights, xs), weights["prior"], weights["conflict_rate"]
    # A modality that is far outside its training distribution is set aside, unless none would be left.
    far = present & (outlier_scores(xs) > weights["reach"]) & (rate > 0)
    far &= (present & ~far).any(axis=1, keepdims=True)
    seen = present & ~far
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
    whole, base = mixture.outputs[rows, chosen, None], baseline(prior)[chosen, None]
    first = np.where(mixture.seen, mixture.alone[:, rows, chosen].T - base, 0)
    last = np.where(mixture.seen, whole - mixture.without[:, rows, chosen].T, 0)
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
    parts = [(_fusing(experts, weights, xs), present) for xs, present in blocks]
    return lambda subset: np.concatenate([fuse(present & subset[places]).outputs for fuse, present in parts])


def explain(experts: Experts, weights: Arrays, data: Dataset) -> Explanation:
    """Each modality's part in the predictions that `outputs` gives, and the chance that it conflicts."""
    blocks = column_blocks(weights["columns"], data, np.arange(len(data)))
    mixtures = (_mixture(experts, weights, *block) for block in blocks)
    found = np.hstack([[_parts(mixture, weights["prior"]), mixture.conflict] for mixture in mixtures])
    whole = np.zeros((*found.shape[:2], len(data.inputs)))
    whole[..., used(weights["columns"])] = found
    return Explanation(*whole)
