"""The chance that a modality belongs to another sample, judged by how it disagrees with the others."""

import numpy as np
import scipy

from mrlns_jax.experts.features import Arrays, within_limits
from mrlns_jax.experts.table import baseline
from mrlns_jax.plus import fusion

RATE = 0.1  # of rows that are expected to have a conflict

_ODD_ONE = 5.0  # how many times more its disagreement counts against a modality that is `_odd`
_STRAY = 0.15  # of the columns
_USUAL = 0.995  # the quantile of real rows' evidence that counts for nothing, for values
UNBENT = 1e12  # a `bend` that changes nothing
_STRONG = 10.0  # Evidence beyond this must not decide its slope.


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
    top = evidence.max(axis=1, keepdims=True) * rates.any()
    odds = np.hstack([np.exp(-top), rates * (np.exp(np.minimum(evidence - top, 0)) - np.exp(-top))])
    return odds / odds.sum(axis=1, keepdims=True)


def _bent(disagreement: np.ndarray, bend: float) -> np.ndarray:
    """Lets a disagreement beyond `bend` grow only as its logarithm."""
    return np.sign(disagreement) * bend * np.log1p(np.abs(disagreement) / bend)


def _odd(limits: Arrays, xs: list[np.ndarray]) -> np.ndarray:
    """B×M: whether many of a modality's columns are beyond their training range at once, as after a fault."""
    pairs = zip(xs, within_limits(limits, xs), strict=True)
    return np.stack([(x != inside).sum(axis=1) > 2 + _STRAY * x.shape[1] for x, inside in pairs], axis=1)


def fit_evidence(
    alone: np.ndarray, variances: np.ndarray, present: np.ndarray, prior: np.ndarray, variance: float
) -> Arrays:
    """Turns each modality's disagreement into evidence that it is another row's: slope·disagreement − usual.

    The slope is 1 where the modalities are separate views of the label. It is 0 where they are independent
    causes of it, since then they disagree as often in real rows, and a disagreement is no fault.

    For values, real errors have far longer tails than a Gaussian, above all at extreme labels. So their
    disagreement is bent, and what nearly all real rows stay below is deducted.
    """
    bend = 1.0 if len(prior) == 1 else UNBENT
    (slopes, usual), real = (
        np.zeros((2, len(alone))),
        _bent(_disagreement(alone, variances, prior, variance), bend),
    )
    for m, has in enumerate(present.T):
        if len(rows := np.flatnonzero(has & (present.sum(axis=1) > 1))):
            swapped = alone[:, rows]
            swapped[m] = swapped[m, np.random.default_rng(m).permutation(len(rows))]
            fake = _bent(_disagreement(swapped, variances[:, rows], prior, variance)[m], bend)
            z = np.outer(np.clip(np.append(real[m, rows], fake), -_STRONG, _STRONG), [0, 1])
            targets = np.repeat(np.eye(2), len(rows), axis=0)
            slopes[m] = fusion.nonnegative_fit(z[None], np.zeros(2), targets, np.ones(len(z)), np.eye(1))[0]
            usual[m] = max(np.quantile(real[m, rows], _USUAL), 0) if len(prior) == 1 else 0
    return {"slope": np.minimum(slopes, 1), "usual": np.minimum(slopes, 1) * usual, "bend": np.asarray(bend)}


def shares(
    weights: Arrays, xs: list[np.ndarray], present: np.ndarray, alone: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """B×(1+M): the chance that no modality conflicts and that each does, given M×B×K outputs `alone`."""
    count, variance = present.sum(axis=1, keepdims=True), weights["fusion"]["loss"][0]  # Pattern 0 is empty.
    disagreement, fitted = _disagreement(alone, variances, weights["prior"], variance).T, weights["evidence"]
    evidence = fitted["slope"] * _bent(disagreement, fitted["bend"]) - fitted["usual"]
    evidence *= np.where(_odd(weights["experts"]["limits"], xs), _ODD_ONE, 1)
    rates = weights["conflict_rate"] / np.maximum(count, 1)
    return _shares(np.where(present & (count > 1), np.maximum(evidence, 0), 0), rates)
