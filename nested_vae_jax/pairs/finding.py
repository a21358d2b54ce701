"""Gives pairs to data in which some or all rows lack a group."""

from dataclasses import replace

import numpy as np

from nested_vae_jax.pairs.components import (
    COMPONENTS,
    SHARED_COMPONENTS,
    fit_components,
    projected,
    subsample,
)
from nested_vae_jax.pairs.data import DomainData
from nested_vae_jax.pairs.neighbours import CURE, mutual_neighbours
from nested_vae_jax.pairs.sampler import drawn_pairs, training_sampler, with_singletons
from nested_vae_jax.pairs.shifts import slopes

_MAX_ROWS = 20_000
_MIN_PAIRS = 10
_NOISE_COMPONENT = 20  # From this many components on, the last is taken to be noise.


def _with_neighbours(data: DomainData) -> DomainData:
    (x,), rows = data.values, data.sampled_rows()
    present, domains = np.unique(data.domains[rows], return_inverse=True)
    if np.mean(np.bincount(domains)[domains] == 1) > 0.5:
        raise ValueError(
            f"Most of the {len(present):,} domains have a single row, whose domain cannot be told from the "
            "row itself. Give labels that many rows share, such as batches, and not the rows' ids."
        )
    components = fit_components(x, rows, COMPONENTS)
    variances = (z := projected(components, x, rows)).var(axis=0)
    if data.covariates is not None:
        z -= data.covariates[rows] @ slopes(z, data.covariates[rows], domains)
    if len(variances) >= _NOISE_COMPONENT:
        z *= np.sqrt(1 - variances.min() / variances)  # Each counts by its share of signal.
    strata = np.zeros(len(present), int) if data.strata is None else data.strata[present]
    if len(np.unique(strata)) == len(strata):
        raise ValueError("No two domains of the training rows share the condition that should be kept.")
    found, matched = mutual_neighbours(z[:, :SHARED_COMPONENTS], domains, strata), np.full(len(data), np.nan)
    matched[rows] = found.matched
    return replace(data, pairs=rows[found.pairs].T, matched=matched, components=components)


def with_found_pairs(data: DomainData) -> DomainData:
    """Pairs the training rows of encoded data in which some or all `groups` are −1, for unlabelled.

    Labelled rows are paired by their groups, and no found pair joins two groups. Each unlabelled row then
    becomes a group of its own.
    """
    train, groups = data.split.train, data.groups
    labelled, pairs = train[groups[train] >= 0], np.zeros((2, 0), int)
    if crosses := data.domains is not None and np.ptp(data.domains[train]) > 0:
        found = (data := _with_neighbours(data)).pairs.T
        pairs = found[:, (groups[found].min(axis=0) < 0) | (np.ptp(groups[found], axis=0) == 0)]
    elif not len(labelled):
        raise ValueError(
            f"There is only one domain, so no pair can cross two and nothing is forgotten. {CURE}"
        )
    if len(pairable := labelled[np.bincount(groups[labelled])[groups[labelled]] > 1]):
        # Labels are surer than neighbours, so they get more than their share of the pairs.
        count = max(
            round(pairs.shape[1] * np.sqrt(len(pairable) / len(train))), min(len(pairable), _MAX_ROWS)
        )
        rows = subsample(pairable, _MAX_ROWS)
        sampler = training_sampler(groups, data.domains if crosses else None, rows, must_cross=False)
        pairs = np.hstack([pairs, drawn_pairs(sampler, 0, count if crosses else 10 * count)])
    if pairs.shape[1] < _MIN_PAIRS:
        raise ValueError(
            f"There are only {pairs.shape[1]} pairs of close mutual neighbours or of labelled rows, so the "
            f"distinct rows are too few or the domains have nothing in common to learn. {CURE}"
        )
    own = with_singletons(groups)
    return replace(data, groups=own, pairs=pairs.T, pairs_are_found=True, labelled=groups >= 0)
