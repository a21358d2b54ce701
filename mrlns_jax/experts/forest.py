"""Extra trees, grown by scikit-learn and kept as plain arrays. They suit thresholds and categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mrlns_jax.experts.base import Expert, ExpertOutputs
from mrlns_jax.experts.features import Arrays, joined
from mrlns_jax.experts.table import Rows
from sweep_jax import Result

_MAX_LEAVES = 2048
_OWN_TREES, _JOINT_TREES = 16, 32  # in each fold
_SMOOTHING = 0.05


def grow(
    x: np.ndarray, table: Rows, rows: np.ndarray, count: int, seed: int, **settings: Any
) -> list[Arrays]:
    """Grows `count` trees on those `rows` of `x`. `settings` go to scikit-learn."""
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor  # Prediction does not need it.

    targets, rng = table.targets[rows], np.random.default_rng(seed)
    classes = targets.shape[1] > 1
    leaves = _MAX_LEAVES if len(rows) > _MAX_LEAVES else None
    kind = ExtraTreesClassifier if classes else ExtraTreesRegressor
    forest = kind(count, max_leaf_nodes=leaves, random_state=seed, **settings)
    forest.fit(x[rows], targets.argmax(axis=1) if classes else targets[:, 0], table.weights[rows])
    has_gaps, trees = np.isnan(x[rows]).any(axis=0), []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        leaf, sizes = tree.children_left < 0, tree.weighted_n_node_samples
        values = np.zeros((leaf.sum(), targets.shape[1]), np.float32)
        values[:, forest.classes_ if classes else [0]] = tree.value[leaf, 0]
        column = np.where(leaf, -1, tree.feature)
        # Where training saw no gaps, a gap goes the way of a random training row, which averages it out.
        drawn = rng.random(len(leaf)) * sizes < sizes[tree.children_left]
        children = np.stack([tree.children_left, tree.children_right], axis=1)
        children[leaf, 0] = np.arange(leaf.sum())
        gap_left = np.where(has_gaps[column], tree.missing_go_to_left, drawn)
        splits = {"column": column, "cut": tree.threshold, "gap_right": gap_left == 0}
        trees.append(splits | {"children": children, "values": values})
    return trees


def packed(trees: Sequence[Arrays]) -> Arrays:
    """All trees in one set of arrays. A leaf has `column` -1, and its first child is its row of `values`."""
    forest = {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}
    nodes, leaves = (np.array([len(tree[name]) for tree in trees]) for name in ("column", "values"))
    roots, leaf, values = np.cumsum(nodes) - nodes, forest["column"] < 0, forest["values"]
    children = forest["children"] + np.repeat(roots, nodes)[:, None]
    children[leaf, 0] = np.arange(leaves.sum())
    if values.shape[1] > 1:  # Most leaves hold one class, and those share their rows.
        mixed = values.max(axis=1) < 1
        children[leaf, 0] = np.where(mixed, values.shape[1] + np.cumsum(mixed) - 1, values.argmax(axis=1))
        values = np.vstack([np.eye(values.shape[1], dtype=np.float32), values[mixed]])
    whole = {"roots": roots, "children": children, "column": forest["column"]}
    return forest | {"values": values} | {name: array.astype(np.int32) for name, array in whole.items()}


def forest_mean(forest: Arrays, x: np.ndarray) -> np.ndarray:
    """B×K: the mean over the trees of the leaf that each row reaches."""
    count, children, flat = len(forest["roots"]), forest["children"].ravel(), x.astype(np.float32).ravel()
    nodes, starts = np.repeat(forest["roots"], len(x)), np.tile(np.arange(len(x)) * x.shape[1], count)
    moving = np.flatnonzero(forest["column"][nodes] >= 0)
    while len(moving):
        at = nodes[moving]
        cells = flat[starts[moving] + forest["column"][at]]
        right = np.where(np.isnan(cells), forest["gap_right"][at], cells > forest["cut"][at])
        nodes[moving] = at = children[2 * at + right]
        moving = moving[forest["column"][at] >= 0]
    return forest["values"][children[2 * nodes]].reshape(count, len(x), -1).mean(axis=0, dtype=float)


class Forests(Expert):
    """A forest on each modality and one on the joined columns. New rows get the trees of every fold."""

    by_default = False

    def fit(self, train: Rows, seed: int, results: Sequence[Result]) -> list[Arrays]:
        rng = np.random.default_rng([seed, 2])
        experts = {str(m): (x, train.present[:, m], _OWN_TREES) for m, x in enumerate(train.xs)}
        last = "joint" if len(train.xs) > 1 else "0"
        experts[last] = joined(train.xs, train.present), train.present.max(axis=1), _JOINT_TREES
        models: list[Arrays] = [{"prior": train.prior} for _ in range(train.folds.max() + 2)]
        for name, (x, known, count) in experts.items():
            columns, everything = x.shape[1], []
            tried = max(
                np.sqrt(columns), min(columns / 3, 12) if train.targets.shape[1] > 1 else min(columns, 32)
            )
            for fold, model in enumerate(models[:-1]):
                rows = np.flatnonzero(known & (train.folds != fold))
                # If this fold holds every row with the modality, the others teach the trees only the prior.
                rows = rows if len(rows) else np.flatnonzero(train.folds != fold)
                trees = grow(x, train, rows, count, int(rng.integers(2**31)), max_features=int(tried))
                model[name] = packed(trees)
                everything += trees
            models[-1][name] = packed(everything)
        return models

    def outputs(self, model: Arrays, xs: list[np.ndarray]) -> ExpertOutputs:
        """For classes, the logarithm of the trees' votes over the prior, smoothed so that none is zero."""
        prior = model["prior"]

        def output(forest: Arrays, x: np.ndarray) -> np.ndarray:
            mean = forest_mean(forest, x)
            if len(prior) == 1:
                return mean - prior
            floor = _SMOOTHING * np.sqrt(prior)
            return np.log((mean + floor) / (prior + floor))

        own = np.stack([output(model[str(m)], x) for m, x in enumerate(xs)], axis=1)
        return own, lambda seen: output(model["joint" if len(xs) > 1 else "0"], joined(xs, seen))
