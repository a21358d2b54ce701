"""Finds pairs where labels are lacking: mutual nearest neighbours across domains (Haghverdi et al., 2018)."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from fit_jax.data.dataset import Dataset
from nested_vae_jax.pairs.components import fit_components, projected, subsample
from nested_vae_jax.pairs.sampler import PairSampler, drawn_pairs, with_singletons

_COMPONENTS, _NEIGHBOURS = 30, 15
_MAX_ROWS = 20_000  # The search is quadratic, so larger data is sampled.
_MAX_RELATIVE = 1.2  # A pair with a larger relative distance is rejected.
_DISJOINT_RELATIVE = 1.5  # Domains with a larger one may have nothing in common.
_FAR_DOMAINS = 1.1  # times the median relative distance of the longest link in the spanning tree
_CLUSTERED = 0.85  # a distance between partners, where unrelated rows are √2 apart
_MIN_SHARE = 0.1  # of some domain's rows must have a partner, or those that do are accidents
_MIN_PAIRS = 10
_CURE = "Give `groups` for some rows, or pairs that you know."


class _Matches(NamedTuple):
    """The result of one search for mutual nearest neighbours.

    Attributes:
        pairs: The mutual neighbours, as 2×P row numbers.
        distance: The distance within each pair.
        relative: That distance, divided by the smaller radius of the two members' neighbourhoods.
        nearest: Each row's nearest neighbours in any domain.
    """

    pairs: np.ndarray
    distance: np.ndarray
    relative: np.ndarray
    nearest: np.ndarray


def _matches(z: np.ndarray, domains: np.ndarray) -> _Matches:
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize

    z, links = normalize(z - z.mean(axis=0)).astype(np.float32), []
    sizes = np.bincount(domains)
    for domain in np.flatnonzero(sizes):
        own, others = np.flatnonzero(domains == domain), np.flatnonzero(domains != domain)
        count = int(np.clip(len(own) // 5, 1, _NEIGHBOURS))
        nearest = NearestNeighbors(n_neighbors=count).fit(z[own]).kneighbors(z[others])[1]
        links.append([np.repeat(others, count), own[nearest].ravel()])
    asked, found = np.hstack(links)
    graph = sparse.csr_array((np.ones(len(asked), bool), (asked, found)), (len(z), len(z)))
    pairs = np.stack(sparse.triu(graph.multiply(graph.T)).nonzero())
    count = int(np.clip(len(z) // 10, 1, _NEIGHBOURS))
    radii, nearest = NearestNeighbors(n_neighbors=count).fit(z).kneighbors()
    distance = np.linalg.norm(z[pairs[0]] - z[pairs[1]], axis=1) + 1e-6
    return _Matches(pairs, distance, distance / (radii[pairs, -1].min(axis=0) + 1e-3), nearest)


def _by_link(values: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Summarises the link between two domains, for each pair that crosses it.

    It returns the median of `values` over the link's pairs, and whether the link belongs to the minimum
    spanning tree of the domains.
    """
    low, high = np.sort(ends, axis=0)
    table = np.zeros((high.max() + 1, high.max() + 1))
    table[low, high] = pd.Series(values).groupby([low, high]).transform("median")
    return table[low, high], minimum_spanning_tree(table).toarray()[low, high] > 0


def domain_shifts(differences: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Fits each domain's offset by least squares, from P differences and their 2×P domains."""
    members = sparse.eye_array(ends.max() + 1, format="csr")
    steps = members[ends[0]] - members[ends[1]]
    return np.linalg.lstsq((steps.T @ steps).toarray(), steps.T @ differences, rcond=1e-10)[0]


def mutual_neighbours(z: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """Returns 2×P rows of `z` that are mutual neighbours across two domains, and not far apart.

    Centring each domain would align domains that hold different things. So a first search links each domain
    to the nearest others only, and those pairs give each domain's shift. A second search without the shifts
    refuses pairs, and whole links between two domains, that are far by the standard of a row's neighbours.
    Rows of a kind that no other domain has are paired among themselves, so that they stay a cluster.
    """
    first = _matches(z, domains)
    linked = first.pairs[:, _by_link(first.distance, domains[first.pairs])[1]]
    shifts = domain_shifts(np.subtract(*z[linked]), domains[linked])
    pairs, distance, relative, nearest = _matches(z - shifts[domains], domains)
    usual, in_tree = _by_link(relative, domains[pairs])
    near = (relative < _MAX_RELATIVE) & (usual <= _FAR_DOMAINS * usual[in_tree].max())
    pairs, alone = pairs[:, near], ~np.isin(np.arange(len(z)), pairs[:, near])
    if pd.Series(~alone).groupby(domains).mean().max() < _MIN_SHARE:
        return pairs[:, :0]
    before, needed = _by_link(first.relative, domains[first.pairs])
    if before[needed].max() > _DISJOINT_RELATIVE and (
        alone.mean() > 0.2 or np.median(distance[near]) > _CLUSTERED
    ):
        warnings.warn(
            "Some domains lie far apart, and no shared clusters show that they hold the same kinds of rows. "
            f"If they have nothing in common, their pairs join unlike rows. {_CURE}",
            stacklevel=2,
        )
    alone &= alone[nearest].mean(axis=1) > 0.5
    own = np.stack([np.repeat(np.flatnonzero(alone), nearest.shape[1]), nearest[alone].ravel()])
    return np.hstack([pairs, own[:, np.ptp(domains[own], axis=0) == 0]])


def with_found_pairs(data: Dataset) -> Dataset:
    """Pairs the training rows of encoded data in which some or all `groups` are −1, for unlabelled.

    Labelled rows are paired by their groups, and no found pair joins two groups. Each unlabelled row then
    becomes a group of its own.
    """
    (x,), train, groups = data.values, data.split.train, data.groups
    labelled, parts = train[groups[train] >= 0], [np.zeros((2, 0), int)]
    if data.domains is not None and len(np.unique(data.domains[train])) > 1:
        # Taking the domains in turn keeps a small one whole.
        shuffled = np.random.default_rng(0).permutation(train)
        turn = pd.Series(shuffled).groupby(data.domains[shuffled]).cumcount().to_numpy()
        rows = np.sort(shuffled[np.argsort(turn, kind="stable")[:_MAX_ROWS]])
        z = projected(fit_components(x, rows, _COMPONENTS), x, rows)
        found = rows[mutual_neighbours(z, data.domains[rows])]
        parts.append(found[:, (groups[found].min(axis=0) < 0) | (np.ptp(groups[found], axis=0) == 0)])
    elif not len(labelled):
        raise ValueError(
            f"There is only one domain, so no pair can cross two and nothing is forgotten. {_CURE}"
        )
    crosses = len(parts) > 1
    cells = pd.Series(data.domains[labelled] if crosses else labelled).groupby(groups[labelled])
    if len(pairable := labelled[cells.transform("nunique") > 1]):
        count = max(parts[-1].shape[1] * len(pairable) // len(train), min(len(pairable), _MAX_ROWS))
        sampler = PairSampler(groups, data.domains if crosses else None, subsample(pairable, _MAX_ROWS))
        parts.append(drawn_pairs(sampler, 0, count if crosses else 10 * count))
    if (pairs := np.hstack(parts)).shape[1] < _MIN_PAIRS:
        raise ValueError(
            f"There are only {pairs.shape[1]} pairs of close mutual neighbours or of labelled rows, so the "
            f"rows are too few or the domains have nothing in common to learn. {_CURE}"
        )
    own = with_singletons(groups)
    return replace(data, groups=own, pairs=pairs.T, pairs_are_found=True)
