"""The probability of necessity and sufficiency (PNS), estimated from what can be observed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class PNS(NamedTuple):
    """The probability that an outcome occurs with a cause, and would not have occurred without it.

    This probability of necessity and sufficiency (PNS) cannot be observed directly. Its bounds hold under
    exogeneity, which means that nothing confounds the cause and the outcome.

    Attributes:
        difference: P(outcome | cause) − P(outcome | no cause). It equals the PNS if monotonicity holds too,
            which means that the cause never prevents the outcome.
        lower: The lower bound on the PNS.
        upper: The upper bound on the PNS.
    """

    difference: Array
    lower: Array
    upper: Array


def pns_bounds(with_cause: ArrayLike, without_cause: ArrayLike) -> PNS:
    """Computes the probability of necessity and sufficiency (PNS) from two conditional probabilities.

    The difference P(y|z) − P(y|z̄) is Lemma 1 of the MRLNS paper. The bounds are Tian and Pearl's (2000):

        max(0, P(y|z) − P(y|z̄)) ≤ PNS ≤ min(P(y|z), 1 − P(y|z̄))

    Args:
        with_cause: P(y|z), the probability of the outcome when the cause is present, of any shape.
        without_cause: P(y|z̄), its probability when the cause is absent, of the same shape.

    Returns:
        The difference and the two bounds, each in the shape of the inputs.

    Examples:
        >>> from mrlns_jax import pns_bounds
        >>> [float(value) for value in pns_bounds(0.75, 0.25)]
        [0.5, 0.5, 0.75]
    """
    present, absent = jnp.asarray(with_cause), jnp.asarray(without_cause)
    if present.shape != absent.shape:
        raise ValueError(f"with_cause {present.shape} and without_cause {absent.shape} must have one shape.")
    return PNS(present - absent, jnp.maximum(present - absent, 0), jnp.minimum(present, 1 - absent))


def estimate_pns(cause: ArrayLike, outcome: ArrayLike) -> PNS:
    """Estimates the probability of necessity and sufficiency from observations of a cause and an outcome.

    Args:
        cause: N booleans that say whether the cause was present.
        outcome: N booleans that say whether the outcome occurred.

    Returns:
        The `pns_bounds` of the observed frequencies. They are NaN if the cause never varies.

    Examples:
        >>> from mrlns_jax import estimate_pns
        >>> float(estimate_pns(cause=[1, 1, 0, 0], outcome=[1, 1, 1, 0]).difference)
        0.5
    """
    cause, outcome = jnp.asarray(cause, bool), jnp.asarray(outcome, bool)
    if cause.ndim != 1 or cause.shape != outcome.shape:
        raise ValueError(f"cause {cause.shape} and outcome {outcome.shape} must be vectors of one length.")
    return pns_bounds(outcome.mean(where=cause), outcome.mean(where=~cause))
