"""Mutual nearest neighbours across domains (Haghverdi et al., 2018), without those that join unlike rows."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from nested_vae_jax.pairs.components import subsample
from nested_vae_jax.pairs.matching import block_size, mutual_pairs, neighbourhoods, on_sphere
from nested_vae_jax.pairs.shifts import domain_shifts

CURE = "Give `groups` for some rows, or pairs that you know."
MAX_PAIRS = 50_000

_ALL_LINKS, _NEAR_LINKS = 8, 2  # Up to 8 domains are all compared. Among more, each is with its 2 nearest.
_MAX_DISTANCES, _DOMAIN_ROWS = 2.5e7, (128, 4096)  # The search is quadratic, so domains are sampled.
_FAR_PAIR, _FAR_LINK = 1.2, 1.1  # times the usual relative distance of the link, and of the longest needed
_DISJOINT_RELATIVE = 1.5  # Domains with a larger relative distance may have nothing in common.
_UNRELATED, _RELATED, _CLUSTERED = 0.2, 0.5, 0.64  # cosines between partners
_OWN_NEIGHBOURS = 5
_REGIONS, _MIN_VOTERS = 6, 10  # A region needs that many paired rows to have a say.
_AGREED, _SURPRISE = 2.0, 6.0  # times the squared difference that chance would give a region
_DISTINCT = 0.2  # of the squared distance between partners. Two kinds differ by more than that.
_ALIGNED = 0.4  # as a cosine


class FoundPairs(NamedTuple):
    """The result of a search.

    Attributes:
        pairs: 2×P row numbers. Rows of a kind that no other domain has are paired among themselves.
        matched: For each row, 1 if it has a partner in another domain, 0 if not, and NaN if it was not tried.
    """

    pairs: np.ndarray
    matched: np.ndarray


class _Pass(NamedTuple):
    """One search. `relative` is each pair's `distance` over the radius of its members' neighbourhoods."""

    pairs: np.ndarray
    link: np.ndarray
    distance: np.ndarray
    relative: np.ndarray
    nearest: np.ndarray

    def medians(self, values: np.ndarray) -> np.ndarray:
        """Returns the median for each link. None lacks pairs, since its two closest rows are mutual."""
        return pd.Series(values).groupby(self.link).median().to_numpy() + 1e-6


def _links(z: np.ndarray, domains: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Returns the L×2 domains to compare. Their number grows only linearly, and each stratum is connected."""
    means, links = pd.DataFrame(z).groupby(domains).mean().to_numpy(), []
    for stratum in np.unique(strata):
        own = np.random.default_rng(0).permutation(np.flatnonzero(strata == stratum))
        chosen = np.full((len(own), len(own)), len(own) <= _ALL_LINKS)
        distances, each = cdist(means[own], means[own]) + 1e-6, np.arange(len(own))
        chosen[each[:, None], distances.argsort(axis=1)[:, : _NEAR_LINKS + 1]] = True
        chosen[minimum_spanning_tree(distances).nonzero()] = chosen[each, each - 1] = True
        links.append(own[np.argwhere(np.triu(chosen | chosen.T, 1))])
    return np.concatenate(links)


def _search(z: np.ndarray, members: Sequence[np.ndarray], links: np.ndarray) -> _Pass:
    units, size = on_sphere(z), block_size(max(map(len, members)))
    radii, nearest = np.zeros(len(z)), np.zeros((len(z), _OWN_NEIGHBOURS), int)
    for rows in members:
        radii[rows], places = neighbourhoods(units[rows], size)
        nearest[rows] = rows[places[:, :_OWN_NEIGHBOURS]]
    parts, distances = [], []
    for first, second in ((members[a], members[b]) for a, b in links):
        places, distance = mutual_pairs(units[first], units[second], size)
        parts.append(np.stack([first[places[0]], second[places[1]]]))
        distances.append(distance)
    pairs, distance = np.hstack(parts), np.concatenate(distances)
    link = np.repeat(np.arange(len(links)), [part.shape[1] for part in parts])
    return _Pass(pairs, link, distance, distance / (radii[pairs].mean(axis=0) + 1e-3), nearest)


def _needed(links: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Marks the links of the minimum spanning tree of the domains."""
    graph = sparse.csr_array((lengths, tuple(links.T.astype(np.int32))), (links.max() + 1,) * 2)
    return np.asarray(minimum_spanning_tree(graph)[tuple(links.T)]).ravel() > 0


def some_pairs(pairs: np.ndarray, most: int = MAX_PAIRS) -> np.ndarray:
    """Returns a sample of 2×P pairs."""
    return pairs[:, subsample(np.arange(pairs.shape[1]), most)]


def _of_other_kinds(z: np.ndarray, moved: np.ndarray, domains: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Marks the pairs that join two related kinds, each of which the other's domain lacks.

    Where most regions of the data differ between two domains by one shift and nothing else, a region that
    differs by something else holds another kind. More or less of the same shift does not count as something
    else. `moved` is `z` without the shifts.
    """
    from sklearn.cluster import KMeans

    units, links = on_sphere(moved), domains[pairs[0]] * len(z) + domains[pairs[1]]
    clusters = KMeans(min(_REGIONS, len(z)), n_init=1, max_iter=20, random_state=0).fit(units)
    marked = np.zeros(pairs.shape[1], bool)
    for own in pd.Series(links).groupby(links).indices.values():
        parts = np.argmin(cdist(units[pairs[:, own]].mean(axis=0), clusters.cluster_centers_), axis=1)
        sizes = np.bincount(np.unique(pairs[:, own] * _REGIONS + parts) % _REGIONS, minlength=_REGIONS) / 2
        if (voters := sizes >= _MIN_VOTERS).sum() < 3:
            continue
        members, differences = parts == np.arange(_REGIONS)[:, None], np.subtract(*z[pairs[:, own]])
        means = members / members.sum(axis=1, keepdims=True).clip(1)
        steps, shift = means @ differences, differences.mean(axis=0)
        for _ in range(5):  # Reweighting leaves the shift to the regions that agree.
            squares = np.square(steps - shift).sum(axis=1)
            weights = sizes / (1 + squares / (np.median(squares[voters]) + 1e-12)) ** 2
            shift = weights @ steps / weights.sum()
        left, noise = steps - shift, np.square(differences - steps[parts]).sum(axis=1).mean()
        surprise = np.square(left).sum(axis=1) * sizes / (noise + 1e-12)  # It is about 1 by chance.
        odd = (surprise > np.maximum(_SURPRISE, _DISTINCT * sizes)) & (np.median(surprise[voters]) < _AGREED)
        odd &= abs(left @ shift) <= _ALIGNED * np.linalg.norm(left, axis=1) * np.linalg.norm(shift)
        marked[own] = odd[parts]
    return marked


def _likeness(z: np.ndarray, pairs: np.ndarray) -> float:
    """Returns the median cosine between partners, around the mean of all rows."""
    a, b = (z - z.mean(axis=0))[some_pairs(pairs)]
    return np.median(np.sum(a * b, axis=1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1) + 1e-12))


def _sampled(z: np.ndarray, domains: np.ndarray, links: int) -> np.ndarray:
    """Returns the rows to search. A copy of a row would crowd out its other neighbours, so it is left out."""
    rows = np.random.default_rng(0).permutation(len(z))
    rows = rows[~pd.DataFrame(np.c_[np.float32(z[rows, :3]), domains[rows]]).duplicated()]
    most = np.clip(np.sqrt(_MAX_DISTANCES / links) // 128 * 128, *_DOMAIN_ROWS)
    return np.sort(rows[pd.Series(rows).groupby(domains[rows]).cumcount() < most])


def mutual_neighbours(z: np.ndarray, domains: np.ndarray, strata: np.ndarray | None = None) -> FoundPairs:
    """Pairs rows of `z` that are mutual neighbours across two domains of one stratum, and not far apart.

    Centring each domain would align domains that hold different things. So a first search links each domain
    to the nearest others only, and those pairs give each domain's shift. A second search without the shifts
    refuses pairs, and whole links between two domains, that are far by the standard of the others.

    Args:
        z: The N×d rows.
        domains: Each row's domain. Every number from 0 to the largest occurs.
        strata: Each domain's stratum. By default, all share one.
    """
    count, matched = domains.max() + 1, np.full(len(z), np.nan)
    links = _links(z, domains, np.zeros(count, int) if strata is None else strata)
    rows = _sampled(z, domains, len(links))
    z, domains = z[rows], domains[rows]
    members = list(pd.Series(domains).groupby(domains).indices.values())
    first = _search(z, members, links)
    needed = _needed(links, first.medians(first.distance))
    linked = some_pairs(first.pairs[:, needed[first.link]])
    moved = z - domain_shifts(np.subtract(*z[linked]), domains[linked], count)[domains]
    second = _search(moved, members, links)
    usual = second.medians(second.relative)
    near = usual <= _FAR_LINK * max(usual[_needed(links, usual)].max(), 1)
    pairs = second.pairs[:, near[second.link] & (second.relative < _FAR_PAIR * usual.clip(1)[second.link])]
    likeness = _likeness(moved, pairs)
    if (
        likeness
        < _UNRELATED
        < _RELATED
        < _likeness(moved, np.stack([np.arange(len(z)), second.nearest[:, 0]]))
    ):
        return FoundPairs(pairs[:, :0], matched)  # Rows have their like in their own domain only.
    pairs = pairs[:, ~_of_other_kinds(z, moved, domains, pairs)]
    matched[rows] = paired = np.isin(np.arange(len(z)), pairs)
    alone = ~paired & (paired[second.nearest].mean(axis=1) < 0.5)
    if first.medians(first.relative)[needed].max() > _DISJOINT_RELATIVE and (
        alone.mean() > 0.2 or likeness < _CLUSTERED
    ):
        warnings.warn(
            "Some domains lie far apart, and no shared clusters show that they hold the same kinds of rows. "
            f"If they have nothing in common, their pairs join unlike rows. {CURE}",
            stacklevel=2,
        )
    own = np.stack([np.repeat(np.flatnonzero(alone), _OWN_NEIGHBOURS), second.nearest[alone].ravel()])
    return FoundPairs(rows[some_pairs(np.hstack([pairs, own[:, own[0] != own[1]]]))], matched)
