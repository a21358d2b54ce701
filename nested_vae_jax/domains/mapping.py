"""Adds domains to a fitted `Correction`, and leaves all that it knew as it is.

A new domain gets an overall offset and a scale, but no offset for each cluster. Those would pull a kind of
row that the reference lacks onto a kind that it has.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from nested_vae_jax.domains import kernels, shrinkage
from nested_vae_jax.domains.columns import domain_values
from nested_vae_jax.domains.correction import Correction
from nested_vae_jax.domains.kernels import CodeOffsets, ColumnOffsets, Profiles, in_blocks, of_domain, summed
from nested_vae_jax.pairs.components import projected, subsample

_MAX_ROWS, _MAX_VALUES = 5000, 2**24
_ROUNDS = 8
_ORDINARY = 1.5  # times the median surprise. Rows beyond that count less, as they may be of a new kind.
_HANDICAP = 7.0  # in log odds, so that a row of an old domain is not inferred to be of a new one


class _Placement(NamedTuple):
    """One way to lay a new domain over the reference. `misfit` is the median of its rows' distances."""

    misfit: float
    code: CodeOffsets
    memberships: np.ndarray
    weights: np.ndarray
    stratum: int


def _doubt(left: np.ndarray, memberships: np.ndarray, profiles: Profiles) -> np.ndarray:
    """Returns the variance of each column's shift, as a share of its square that the largest shifts show."""
    squares = left.mean(axis=0) ** 2
    excess = left.var(axis=0) - memberships.mean(axis=0) @ profiles.variances
    largest = squares >= np.quantile(squares, 0.9)
    return squares * np.clip(np.median(excess[largest] / (squares[largest] + 1e-9)), 0, 1)


def _placement(
    known: Correction, z: np.ndarray, values: np.ndarray, peer: int, start: np.ndarray
) -> _Placement:
    """Assigns the rows to the clusters of the domain `peer`'s stratum, and fits their shift, in turn."""
    template = of_domain(known.code, peer)
    allowed = np.where(template.log_weights > -1e3, 0, template.log_weights)
    code = CodeOffsets(template.origin, allowed, start, np.zeros_like(template.local), np.ones_like(start))
    codes, weights, profiles = z @ known.slope, np.ones(len(z)), known.profiles
    plain = jax.tree.map(np.zeros_like, of_domain(known.columns, peer))
    for _ in range(_ROUNDS):
        memberships = in_blocks(kernels.place, [codes], known.clusters.widened(), code)[0]
        left = values - memberships @ profiles.means
        shift, doubt = np.float32(weights / weights.sum()) @ left, _doubt(left, memberships, profiles)
        offsets = plain._replace(shift=shift, doubt=doubt)
        surprise = in_blocks(kernels.surprise, [values, memberships], profiles, offsets) + 1e-9
        weights = (_ORDINARY * np.median(surprise) / surprise).clip(0, 1) ** 4
        code = code._replace(
            shift=np.average(codes - memberships @ known.clusters.centres, axis=0, weights=weights)
        )
    misfit = np.median(np.square(left - shift) @ (1 / (profiles.pooled + 1e-6)))
    return _Placement(float(misfit), code, memberships, weights, known.strata[peer])


def _guessed_covariates(known: Correction, shift: np.ndarray) -> np.ndarray:
    """Returns the mean covariates that best explain a shift, given how the known domains' offsets vary."""
    effects, offsets = known.profiles.effects, known.columns.shift
    variances = np.mean(offsets**2, axis=0) / 2 + 0.01 * known.profiles.pooled + 1e-6
    factors = offsets / np.sqrt(2 * len(offsets))  # The covariance is diag(variances) + factorsᵀ·factors.
    causes = np.concatenate([effects, factors])
    weighted = causes / variances
    return np.linalg.solve(weighted @ causes.T + np.eye(len(causes)), weighted @ shift)[: len(effects)]


def _new_domain(
    known: Correction, x: Any, rows: np.ndarray, covariates: np.ndarray | None, stratum: int
) -> tuple[CodeOffsets, ColumnOffsets, np.ndarray, int]:
    """Returns a domain's offsets, its mean principal components and its stratum."""
    profiles, z, values = known.profiles, projected(known.components, x, rows), domain_values(x, rows)
    strata, peers = np.unique(known.strata, return_index=True)
    best = min(
        (
            _placement(known, z, values, peer, start)
            for peer in (peers if stratum < 0 else peers[strata == stratum])
            for start in (
                np.zeros(known.slope.shape[1]),
                z.mean(axis=0) @ known.slope - known.code.origin[peer],
            )
        ),
        key=lambda placement: placement.misfit,
    )
    left = values - best.memberships @ profiles.means
    shift = np.average(left, axis=0, weights=best.weights)
    usual = np.zeros(len(profiles.effects))
    if covariates is not None:
        usual[: covariates.shape[1]] = np.average(covariates[rows], axis=0, weights=best.weights)
    if (given := 0 if covariates is None else covariates.shape[1]) < len(usual):
        usual[given:] = _guessed_covariates(known, shift - usual @ profiles.effects)[given:]
    kept = usual @ profiles.effects
    code = best.code._replace(shift=best.code.shift - kept @ profiles.axes @ known.slope)
    local, doubt = np.zeros_like(known.columns.local[0]), _doubt(left - kept, best.memberships, profiles)
    columns = ColumnOffsets(shift - kept, local, np.ones_like(shift), usual, doubt)
    squares = in_blocks(kernels.residuals, [values, best.memberships], profiles, columns) ** 2
    ordinary = best.weights > 0.01
    sums = summed(ordinary[:, None], np.c_[squares, squares**2, best.memberships @ profiles.variances])
    (second, fourth, expected), size = np.split(sums, 3, axis=1), ordinary.sum(keepdims=True)
    scale = shrinkage.scales(second, expected, size, (size * fourth / (second**2 + 1e-18))[0])[0]
    return code, columns._replace(scale=scale), z.mean(axis=0), best.stratum


def with_domains(
    known: Correction, x: Any, domains: np.ndarray, covariates: np.ndarray | None, strata: np.ndarray
) -> Correction:
    """Returns a correction that also knows the new domains among those of the encoded inputs `x`.

    Args:
        known: The fitted correction.
        x: The rows.
        domains: Each row's domain. New ones have higher numbers than the known ones.
        covariates: Each row's covariates. If they are None, the effect that they seem to have is kept.
        strata: The stratum of each row's domain, or −1 to choose the one that fits best.
    """
    numbers, most = np.setdiff1d(domains, known.numbers), np.clip(_MAX_VALUES // x[:1].size, 500, _MAX_ROWS)
    members = [subsample(np.flatnonzero(domains == number), most) for number in numbers]
    added = [_new_domain(known, x, rows, covariates, strata[rows[0]]) for rows in members]
    old = known.code, known.columns, known.signatures.means, known.strata
    code, columns, means, strata = jax.tree.map(lambda own, *new: np.concatenate([own, new]), old, *added)
    priors = np.append(known.signatures.log_priors, np.full(len(numbers), -_HANDICAP))
    signatures = known.signatures._replace(means=means, log_priors=priors)
    numbers = np.append(known.numbers, numbers)
    return known._replace(numbers=numbers, strata=strata, code=code, columns=columns, signatures=signatures)
