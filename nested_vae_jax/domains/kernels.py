"""The compiled functions that apply and fit offsets. Each takes a block of rows of one domain.

K is the number of clusters, W the width of the code, G the number of columns, P that of their principal
components, and C that of the covariates.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep_jax.blocks import by_blocks
from sweep_jax.buckets import padded
from sweep_jax.devices import block_scale
from sweep_jax.inference import compiled

NEVER = -1e30  # the log weight of a cluster of another stratum

_BLOCK_ROWS, _PART_VALUES = 256, 2**22
_SHARPNESS = 20.0  # times a cosine, as a logit
_STEPS = 3
_WIDENING = 12.0  # times the variance
_POOLED = 0.3  # of a cluster's variance comes from all clusters, since it may lack a rare value by chance


class Clusters(NamedTuple):
    """Gaussian clusters in the shared code, without any domain's offsets.

    Attributes:
        centres: Each cluster's mean (K×W).
        whitening: The map that makes the covariance within clusters the identity (W×W).
    """

    centres: Any
    whitening: Any

    def widened(self) -> "Clusters":
        """Returns clusters that overlap more, so that each has enough rows to describe many columns."""
        return self._replace(whitening=self.whitening / np.sqrt(_WIDENING))


class CodeOffsets(NamedTuple):
    """What places the rows of one domain, or with a leading axis of every domain.

    Attributes:
        origin: The mean code of the domain's stratum (W).
        log_weights: What is added to the logit of each cluster (K).
        shift: The domain's overall offset (W).
        local: Its further offset in each cluster (K×W).
        scale: Its deviation around the clusters' means, over that of all domains (W).
    """

    origin: Any
    log_weights: Any
    shift: Any
    local: Any
    scale: Any


class ColumnOffsets(NamedTuple):
    """The effect on the columns of one domain, or with a leading axis of every domain.

    Attributes:
        shift: Its overall offset (G).
        local: Its further offset in each cluster, in principal components (K×P).
        scale: Its deviation within clusters, over that of all domains (G).
        covariates: Its mean covariates (C).
        doubt: The variance of the shift between its rows, as far as the clusters' variances lack it (G).
    """

    shift: Any
    local: Any
    scale: Any
    covariates: Any
    doubt: Any


class Profiles(NamedTuple):
    """What the columns are like without any domain's effect.

    Attributes:
        axes: The principal axes (G×P).
        means: Each cluster's mean (K×G).
        variances: Each cluster's variance (K×G).
        pooled: The variance within all clusters (G).
        effects: The effect of each covariate (C×G).
        readers: What estimates a row's covariates from its residual (G×C).
    """

    axes: Any
    means: Any
    variances: Any
    pooled: Any
    effects: Any
    readers: Any


@compiled
def place(codes: Array, clusters: Clusters, own: CodeOffsets) -> tuple[Array, Array]:
    """Returns the rows' memberships of the clusters (B×K), and their codes without the offsets (B×W)."""
    rows = (codes - own.shift - own.origin) @ clusters.whitening
    cells = (clusters.centres + own.local - own.origin) @ clusters.whitening
    memberships = jax.nn.softmax(rows @ cells.T - jnp.sum(cells**2, axis=1) / 2 + own.log_weights)
    return memberships, codes - own.shift - memberships @ own.local


@compiled
def place_by_angle(codes: Array, centres: Array, own: CodeOffsets) -> tuple[Array, Array]:
    """Does the same for clusters that are directions from the origin (K×W), and ignores a row's length."""
    moved = codes - own.shift
    for _ in range(_STEPS):
        centred = moved - own.origin
        cosines = centred @ centres.T * jax.lax.rsqrt(jnp.sum(centred**2, axis=1, keepdims=True) + 1e-12)
        memberships = jax.nn.softmax(_SHARPNESS * cosines + own.log_weights)
        moved = codes - own.shift - memberships @ own.local
    return memberships, moved


@compiled
def corrected_codes(codes: Array, clusters: Clusters, own: CodeOffsets) -> Array:
    """Returns the codes without the offsets and the scale (B×W)."""
    memberships, moved = place.function(codes, clusters, own)
    usual = memberships @ clusters.centres
    return usual + (moved - usual) / own.scale


def _parts(x: Array, memberships: Array, profiles: Profiles, own: ColumnOffsets) -> tuple[Array, Array]:
    """Returns each row's offset, and what neither that, its clusters nor its covariates explain."""
    offset = own.shift + memberships @ own.local @ profiles.axes.T
    residual = x - offset - memberships @ profiles.means - own.covariates @ profiles.effects
    return offset, residual - residual @ profiles.readers @ profiles.effects


@compiled
def residuals(x: Array, memberships: Array, profiles: Profiles, own: ColumnOffsets) -> Array:
    return _parts(x, memberships, profiles, own)[1]


@compiled
def domain_effect(x: Array, memberships: Array, profiles: Profiles, own: ColumnOffsets) -> Array:
    """Returns what the domain's offsets and scale added to each value (B×G)."""
    offset, residual = _parts(x, memberships, profiles, own)
    return offset + residual * (1 - 1 / own.scale)


@compiled
def surprise(x: Array, memberships: Array, profiles: Profiles, own: ColumnOffsets) -> Array:
    """Returns each row's mean squared residual, in units of its clusters' variances (B).

    A column counts less if the domain moves some of its rows much further than others.
    """
    variances = (1 - _POOLED) * memberships @ profiles.variances + _POOLED * profiles.pooled + 1e-12
    trust = profiles.pooled / (profiles.pooled + own.doubt + 1e-12)
    squares = _parts(x, memberships, profiles, own)[1] ** 2
    return jnp.sum(squares / (variances + own.doubt), axis=1) / (trust.sum() + 1e-12)


@compiled
def _products(weights: Array, values: Array) -> Array:
    return weights.T @ values


def in_blocks(kernel: Callable[..., Any], rows: Sequence[np.ndarray], *constants: Any) -> Any:
    """Applies a kernel to any number of rows. `rows` holds its leading arguments."""
    constants = jax.tree.map(functools.partial(np.asarray, dtype=np.float32), constants)
    if len(rows[0]) > 8 * _BLOCK_ROWS:  # For a few blocks, this costs more than sending them with each.
        constants = jax.device_put(constants)
    return by_blocks(
        lambda block: kernel(*(np.float32(each[block]) for each in rows), *constants),
        np.arange(len(rows[0])),
        block_scale() * _BLOCK_ROWS,
    )


def summed(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the K×F sums of N×F values under N×K weights."""
    size, total = block_scale() * _BLOCK_ROWS, np.zeros((weights.shape[1], values.shape[1]))
    for first in range(0, len(values), size):
        block = (padded(each[first : first + size].astype(np.float32), size) for each in (weights, values))
        total += np.asarray(_products(*block))
    return total


def by_domain(domains: np.ndarray, width: int = 1) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each domain with the places of its rows, in parts that are small at that many values a row."""
    order, size = (
        np.argsort(domains, kind="stable"),
        max(_PART_VALUES // width // _BLOCK_ROWS, 1) * _BLOCK_ROWS,
    )
    present, starts = np.unique(domains[order], return_index=True)
    for domain, places in zip(present, np.split(order, starts[1:]), strict=True):
        for first in range(0, len(places), size):
            yield int(domain), places[first : first + size]


def of_domain(offsets: Any, domain: int) -> Any:
    """Returns one domain's part of `CodeOffsets` or `ColumnOffsets`."""
    return offsets._make(each[domain] for each in offsets)


def placed(
    kernel: Callable[..., Any], codes: np.ndarray, domains: np.ndarray, clusters: Any, offsets: CodeOffsets
) -> tuple[np.ndarray, np.ndarray]:
    """Applies `place` or `place_by_angle` to the rows of all domains."""
    memberships, moved = np.empty((len(codes), offsets.local.shape[1]), np.float32), np.empty_like(codes)
    for domain, places in by_domain(domains):
        own = of_domain(offsets, domain)
        memberships[places], moved[places] = in_blocks(kernel, [codes[places]], clusters, own)
    return memberships, moved
