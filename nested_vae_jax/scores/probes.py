"""What a code keeps of the groups and of the domains, judged on rows that it was not trained on."""

import warnings

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_val_predict
from sklearn.neighbors import NearestNeighbors

MATCHING = ("verification_auc", "retrieval_accuracy")
MIN_TO_DIVIDE = 5  # rows of a group, for it to be both trained on and scored

_MAX_ROWS = 2000
_NEIGHBOURS, _OWN_NEIGHBOURS = 10, 15


def can_match(groups: np.ndarray) -> bool:
    """Returns whether some of the rows share a group, and some do not."""
    return 1 < len(np.unique(groups)) < len(groups)


def are_classes(groups: np.ndarray) -> bool:
    """Returns whether some group is large enough for a classifier to learn."""
    return bool(np.bincount(groups).max() >= MIN_TO_DIVIDE)


def matched_rows(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Samples few enough rows for all their distances to fit in memory, keeping small groups whole."""
    rng, own = np.random.default_rng(0), groups[rows]
    sizes = np.bincount(own)
    turns = np.where(sizes[own] < len(rows) / 100, rng.random(len(sizes))[own], rng.random(len(rows)))
    return np.sort(rows[np.argsort(np.where(sizes[own] > 1, turns, 1), kind="stable")[:_MAX_ROWS]])


def retrieval_chance(groups: np.ndarray) -> float:
    """Returns the `retrieval_accuracy` of choosing another row at random."""
    sizes = np.bincount(groups)[groups]
    return float(np.mean(sizes[sizes > 1] - 1) / (len(groups) - 1))


def matching_scores(codes: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """Returns `verification_auc` and `retrieval_accuracy`.

    The first is how well a distance tells whether two rows share a group, and the second is how often a row's
    nearest neighbour does. Rows that tie for the nearest share the credit, so a collapsed code scores chance.
    """
    distances, together = pdist(codes), pdist(groups[:, None]) == 0
    apart, partners = squareform(distances) + np.diag(np.full(len(codes), np.inf)), squareform(together)
    nearest = apart == apart.min(axis=1, keepdims=True)
    found = (nearest & partners).sum(axis=1) / nearest.sum(axis=1)
    scores = roc_auc_score(together, -distances), found[partners.any(axis=1)].mean()
    return dict(zip(MATCHING, map(float, scores), strict=True))


def mixing(codes: np.ndarray, domains: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Returns the fraction of a row's ten neighbours from other domains, divided by that expected by chance.

    So 1 is ideal, and 0 means that the domains lie apart. Neighbours are sought within each group that has
    over ten rows and several domains, and the result is the mean over those groups. If there is no such
    group, all rows are treated as one.
    """
    order = np.random.default_rng(0).permutation(len(codes))  # Ties must not follow the order of the file.
    groups = np.zeros(len(codes), int) if groups is None else groups
    large = (order[groups[order] == group] for group in np.flatnonzero(np.bincount(groups) > _NEIGHBOURS))
    parts = [rows for rows in large if np.ptp(domains[rows])] or [order]
    shares = []
    for rows in parts:
        own, search = domains[rows], NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(rows) - 1))
        expected = np.mean(len(rows) - np.bincount(own)[own]) / (len(rows) - 1)
        shares.append(np.mean(own[search.fit(codes[rows]).kneighbors()[1]] != own[:, None]) / expected)
    return float(np.mean(shares))


def neighbours_kept(before: np.ndarray, after: np.ndarray, domains: np.ndarray) -> tuple[float, float]:
    """Returns the share of a row's 15 nearest rows in its own domain that stay so, and that share by chance.

    It needs no labels, and falls when a code blurs or merges what a domain kept apart. A domain with fewer
    than 31 rows has fewer neighbours.
    """
    kept, chances = [np.zeros(0)], [np.zeros(0)]
    for domain in np.flatnonzero(np.bincount(domains) > 2):
        rows = np.flatnonzero(domains == domain)
        search = NearestNeighbors(n_neighbors=min(_OWN_NEIGHBOURS, (len(rows) - 1) // 2))
        old, new = (search.fit(points[rows]).kneighbors()[1] for points in (before, after))
        kept.append((old[:, :, None] == new[:, None]).any(axis=2).mean(axis=1))
        chances.append(np.full(len(rows), old.shape[1] / (len(rows) - 1)))
    if len(kept) == 1:
        return np.nan, np.nan
    return float(np.concatenate(kept).mean()), float(np.concatenate(chances).mean())


def probed(
    codes: np.ndarray, labels: np.ndarray, seed: int, together: np.ndarray | None = None
) -> np.ndarray:
    """Returns a random forest's cross-validated prediction of each row's label.

    Rows that share a number in `together` stay in one fold. Otherwise a row's partner would teach the forest
    the opposite domain, and the code would score below chance.
    """
    if together is None:
        folds = StratifiedKFold(min(5, np.bincount(labels).max()), shuffle=True, random_state=seed)
    else:
        folds = GroupKFold(min(5, len(np.unique(together))))
    probe = RandomForestClassifier(random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of classes with few rows
        return cross_val_predict(probe, codes, labels, cv=list(folds.split(codes, labels, together)))
