"""The probability of necessity and sufficiency, from what can be observed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class PNS(NamedTuple):
    """`difference` is the PNS under exogeneity and monotonicity. The bounds need exogeneity alone."""

    difference: Array
    lower: Array
    upper: Array


def pns_bounds(with_cause: ArrayLike, without_cause: ArrayLike) -> PNS:
    """Computes the PNS from P(y|z) and P(y|z̄), two arrays of one shape.

    The difference P(y|z) − P(y|z̄) is the paper's Lemma 1. The bounds are Tian and Pearl's (2000):
    max(0, P(y|z) − P(y|z̄)) ≤ PNS ≤ min(P(y|z), 1 − P(y|z̄)).
    """
    present, absent = jnp.asarray(with_cause), jnp.asarray(without_cause)
    if present.shape != absent.shape:
        raise ValueError(f"with_cause {present.shape} and without_cause {absent.shape} must have one shape.")
    return PNS(present - absent, jnp.maximum(present - absent, 0), jnp.minimum(present, 1 - absent))


def estimate_pns(cause: ArrayLike, outcome: ArrayLike) -> PNS:
    """Estimates `pns_bounds` from N joint observations of two events. It is NaN if the cause never varies."""
    cause, outcome = jnp.asarray(cause, bool), jnp.asarray(outcome, bool)
    if cause.ndim != 1 or cause.shape != outcome.shape:
        raise ValueError(f"cause {cause.shape} and outcome {outcome.shape} must be vectors of one length.")
    return pns_bounds(outcome.mean(where=cause), outcome.mean(where=~cause))
