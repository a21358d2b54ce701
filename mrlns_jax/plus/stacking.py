"""Fits the experts fold by fold, and then the fusion on what they say of held-out rows."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from mrlns_jax.experts.base import Expert
from mrlns_jax.experts.features import Arrays, used
from mrlns_jax.experts.table import FeatureTable, Rows, baseline, in_blocks
from mrlns_jax.plus import fusion
from mrlns_jax.plus.prediction import expert_outputs, outlier_scores
from sweep_jax import Result

_FUSION_ROWS = 4000
_FEW_ROWS = 30
_CONFLICT_RATE = 0.1


def _fit_experts(
    experts: Mapping[str, Expert], table: FeatureTable, seed: int, results: Sequence[Result]
) -> list[Arrays]:
    """Returns all families' models without each fold, and last those for new rows.

    Two families are fitted at a time, so the linear algebra leaves one of its threads to the other.
    """
    blas = ThreadpoolController().select(user_api="blas")
    threads = max([1, *(library["num_threads"] - 1 for library in blas.info())])
    with blas.limit(limits=threads), ThreadPoolExecutor(2) as pool:
        fits = {
            name: pool.submit(expert.fit, table.training_rows(expert.form), seed, results)
            for name, expert in reversed(list(experts.items()))
        }
    return [
        dict(zip(fits, models, strict=True)) | {"softening": table.softening}
        for models in zip(*(fit.result() for fit in fits.values()), strict=True)
    ]


class _OutOfFold(NamedTuple):
    """What experts say of rows that they have not seen. In `table`, rows of no fold are fold -1.

    There is one B×M mask for each set of weights, and `joints` holds the joint outputs under each.
    """

    table: Rows
    masks: list[np.ndarray]
    own: np.ndarray
    joints: np.ndarray

    def stack(self, slot: int) -> np.ndarray:
        """All outputs under one of the masks."""
        return fusion.stacked(self.own, self.joints[slot], self.masks[slot] & self.table.present)


def _fusion_table(whole: FeatureTable, rng: np.random.Generator) -> Rows:
    """A bounded sample of the training rows, and of the validation rows as fold -1."""
    tables = [whole.train]
    if (valid := whole.valid) is not None:
        tables.append(valid._replace(folds=valid.folds - 1))
    tables = [table.take(np.sort(rng.permutation(len(table.rows))[:_FUSION_ROWS])) for table in tables]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *tables)


def _out_of_fold(
    experts: Mapping[str, Expert], models: Sequence[Arrays], whole: FeatureTable, seed: int
) -> _OutOfFold:
    rng = np.random.default_rng(seed)
    table = _fusion_table(whole, rng)
    rows, count = shape = table.present.shape
    masks = [np.broadcast_to(pattern, shape) for pattern in fusion.own_patterns(count)]
    ranks = (rng.random(shape) + ~table.present).argsort(axis=1).argsort(axis=1)
    masks += [ranks < size for size in fusion.shared_sizes(count)]
    families, outputs = len(experts), table.targets.shape[1]
    own = np.zeros((rows, families, count, outputs), np.float32)
    joints = np.zeros((len(masks), rows, families, outputs), np.float32)
    for fold in np.unique(table.folds):
        for block in in_blocks(np.flatnonzero(table.folds == fold)):
            own[block], joint = expert_outputs(experts, models[fold], [x[block] for x in table.xs])
            joints[:, block] = [joint(mask[block] & table.present[block]) for mask in masks]
    return _OutOfFold(table, masks, own, joints)


def _fit_pattern(stack: np.ndarray, table: Rows, rows: np.ndarray, prior: np.ndarray, equal: bool) -> Arrays:
    """Rows of one group are partly repeats, so together they count as less evidence than their number."""
    worth = len(rows) * (len(np.unique(table.groups[rows])) / len(rows)) ** 0.5
    weights = table.weights[rows] * worth / table.weights[rows].sum()
    return fusion.fit_weights(stack[rows], prior, table.targets[rows], weights, equal)


def _overfitted(alone: np.ndarray, table: Rows, validates: np.ndarray, m: int, prior: np.ndarray) -> bool:
    """Whether modality m alone does far worse on validation rows than on folds, as if it saw the labels."""
    folds, valid = (np.flatnonzero(table.present[:, m] & side) for side in (~validates, validates))
    if min(len(folds), len(valid)) < 10:
        return False
    outputs = fusion.fused(_fit_pattern(alone, table, folds, prior, False), alone)
    errors = fusion.losses(outputs, table.targets)
    gains = fusion.losses(baseline(prior)[None], table.targets) - errors
    drop = gains[folds].mean() - gains[valid].mean()
    noise = gains[folds].std() * np.sqrt(1 / len(folds) + 1 / len(valid))
    return bool(drop > 3 * noise and errors[valid].mean() > 1.5 * errors[folds].mean())


def _rows_for(table: Rows, mask: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The rows that have every modality of the mask, or if those are few, all that have any."""
    complete = allowed & (table.present >= mask).all(axis=1)
    partial = allowed & (table.present & mask).any(axis=1)
    return np.flatnonzero(complete if complete.sum() >= _FEW_ROWS else partial if partial.any() else allowed)


def _outlier_thresholds(train: Rows) -> np.ndarray:
    """The remoteness beyond which each modality is taken as corrupt. Few columns stray far by chance."""
    distances = outlier_scores(train.xs).T
    usual = [np.quantile(own[known], 0.999) for own, known in zip(distances, train.present.T, strict=True)]
    return np.maximum(1.5 * np.array(usual), [3 + 30 / x.shape[1] for x in train.xs])


class Stack:
    """Fits the experts once, for both the final model and the models of the folds.

    Args:
        experts: The families to fuse, by name.
        table: The rows to fit them on.
        seed: Decides what the experts draw at random, and the rows on which the fusion is fitted.
        results: The results of the experts' runs, in order.
        validation: The numbers of the user's own validation rows, which may also be training rows.
        conflict: Whether to discount a modality that contradicts the others or is far from the training rows.
        equal: Whether all calibrated experts get the same weight.
    """

    def __init__(
        self,
        experts: Mapping[str, Expert],
        table: FeatureTable,
        seed: int,
        results: Sequence[Result],
        validation: np.ndarray,
        conflict: bool,
        equal: bool,
    ) -> None:
        self._families, self._table, self._validation = list(experts), table, validation
        self._conflict, self._equal = conflict, equal
        self._models = _fit_experts(experts, table, seed, results)
        self._out_of_fold = _out_of_fold(experts, self._models, table, seed)

    def final(self) -> Arrays:
        """Returns all that prediction needs, as a nested dictionary of NumPy arrays.

        Its entry `overfitted` lists the modalities that did far worse on the validation rows than on the
        folds, as features do that were fitted to the training labels. Only validation rows set their weights.
        """
        return self._weights(self._out_of_fold, self._models[-1])

    def held_out(self) -> list[tuple[np.ndarray, Arrays]]:
        """Returns each fold's rows, with a model whose experts and fusion were fitted on the other folds.

        So an audit can hide, exchange or permute the inputs of held-out rows at the cost of one fit of the
        experts. The folds share their scaling, prior, landmarks and ridge penalties, and a fold's labels
        trained the experts whose outputs fit its fusion.
        """
        (table, masks, own, joints), train, found = self._out_of_fold, self._table.train, []
        for fold, models in enumerate(self._models[:-1]):
            kept = np.flatnonzero(table.folds != fold)
            others = _OutOfFold(table.take(kept), [mask[kept] for mask in masks], own[kept], joints[:, kept])
            found.append((train.rows[train.folds == fold], self._weights(others, models)))
        return found

    def _weights(self, out_of_fold: _OutOfFold, models: Arrays) -> Arrays:
        table, prior = out_of_fold.table, self._table.train.prior
        validates = np.isin(table.rows, self._validation)
        alone = map(out_of_fold.stack, fusion.slots(np.eye(len(table.xs), dtype=bool)))
        exposed = np.array([_overfitted(stack, table, validates, m, prior) for m, stack in enumerate(alone)])
        fits = []
        for slot, mask in enumerate(out_of_fold.masks):
            rows = _rows_for(table, mask, validates | ~(mask & exposed).any(axis=1))
            fits.append(_fit_pattern(out_of_fold.stack(slot), table, rows, prior, self._equal))
        weights = jax.tree.map(lambda *arrays: np.stack(arrays), *fits)
        weights["experts"] = dict(zip(self._families, weights["experts"].swapaxes(0, 1), strict=True))
        return {
            "columns": self._table.columns,
            "experts": models,
            "fusion": weights,
            "prior": prior,
            "reach": _outlier_thresholds(self._table.train),
            "conflict_rate": np.asarray(_CONFLICT_RATE * self._conflict),
            "overfitted": np.array(used(self._table.columns))[exposed],
        }
