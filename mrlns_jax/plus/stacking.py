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
from mrlns_jax.plus import calibration, conflict, fusion
from mrlns_jax.plus.labels import LabelScale
from mrlns_jax.plus.opinions import expert_outputs
from sweep_jax import Result
from sweep_jax.blocks import take

_FUSION_ROWS = 4000
_COMMON_ROWS = 200  # A pattern that this many held-out rows really have gets weights that are fitted on them.


class Prepared(NamedTuple):
    """A trial's table. For values it has their `scale`, and its targets are then the labels themselves."""

    table: FeatureTable
    scale: LabelScale | None

    def for_expert(self, expert: Expert) -> Rows:
        rows = self.table.training_rows(expert.form)
        return rows._replace(targets=self.scale.for_experts(rows.targets)) if self.scale else rows

    def for_fusion(self, rows: Rows) -> Rows:
        return rows._replace(targets=self.scale.for_fusion(rows.targets)) if self.scale else rows


def _fit_experts(
    experts: Mapping[str, Expert], prepared: Prepared, seed: int, results: Sequence[Result]
) -> list[Arrays]:
    """Returns all families' models without each fold, and last those for new rows.

    Two families are fitted at a time, so the linear algebra leaves one of its threads to the other.
    """
    blas = ThreadpoolController().select(user_api="blas")
    threads = max([1, *(library["num_threads"] - 1 for library in blas.info())])
    with blas.limit(limits=threads), ThreadPoolExecutor(2) as pool:
        fits = {
            name: pool.submit(expert.fit, prepared.for_expert(expert), seed, results)
            for name, expert in reversed(list(experts.items()))
        }
    shared = prepared.table.forms | ({"labels": prepared.scale.stored()} if prepared.scale else {})
    return [
        dict(zip(fits, models, strict=True)) | shared
        for models in zip(*(fit.result() for fit in fits.values()), strict=True)
    ]


class _OutOfFold(NamedTuple):
    """What experts say of rows that they have not seen. In `table`, rows of no fold are fold -1.

    Each slot of weights that is fitted has a B×M mask, and the `joints` outputs under it.
    """

    table: Rows
    masks: dict[int, np.ndarray]
    own: np.ndarray
    joints: dict[int, np.ndarray]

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
    experts: Mapping[str, Expert], models: Sequence[Arrays], prepared: Prepared, seed: int
) -> _OutOfFold:
    rng = np.random.default_rng(seed)
    table = prepared.for_fusion(_fusion_table(prepared.table, rng))
    rows, count = shape = table.present.shape
    every = [np.broadcast_to(pattern, shape) for pattern in fusion.own_patterns(count)]
    every += fusion.random_masks(table.present, fusion.shared_sizes(count), rng)
    masks = {slot: every[slot] for slot in np.unique(fusion.stand_ins(count)).tolist()}
    families, outputs = len(experts), table.targets.shape[1]
    own = np.zeros((rows, families, count, outputs), np.float32)
    joints = {slot: np.zeros((rows, families, outputs), np.float32) for slot in masks}
    for fold in np.unique(table.folds):
        for block in in_blocks(np.flatnonzero(table.folds == fold)):
            own[block], joint = expert_outputs(experts, models[fold], [x[block] for x in table.xs])
            for slot, mask in masks.items():
                # Of several modalities, one alone is left to its own experts.
                if mask.sum(axis=1).max() >= min(count, 2):
                    joints[slot][block] = joint(mask[block] & table.present[block])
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


class Stack:
    """Fits the experts once, for both the final model and the models of the folds.

    Args:
        experts: The families to fuse, by name.
        prepared: The rows to fit them on.
        seed: Decides what the experts draw at random, and the rows on which the fusion is fitted.
        results: The results of the experts' runs, in order.
        validation: The numbers of the user's own validation rows, which may also be training rows.
        discounts: Whether to discount a modality that contradicts the others.
        equal: Whether all calibrated experts get the same weight.
    """

    def __init__(
        self,
        experts: Mapping[str, Expert],
        prepared: Prepared,
        seed: int,
        results: Sequence[Result],
        validation: np.ndarray,
        discounts: bool,
        equal: bool,
    ) -> None:
        self._experts, self._table, self._validation = experts, prepared.table, validation
        self._seed, self._conflict, self._equal = seed, discounts, equal
        self._prior = prepared.for_fusion(prepared.table.train).prior
        self._models = _fit_experts(experts, prepared, seed, results)
        self._out_of_fold = _out_of_fold(experts, self._models, prepared, seed)

    def final(self) -> Arrays:
        """Returns all that prediction needs, as a nested dictionary of NumPy arrays.

        Its entry `overfitted` lists the modalities that did far worse on the validation rows than on the
        folds, as features do that were fitted to the training labels. Only validation rows set their weights.
        """
        weights, table = self._weights(self._out_of_fold, self._models[-1]), self._out_of_fold.table
        trusted = np.isin(table.rows, self._validation) | (len(weights["overfitted"]) == 0)
        models = dict(enumerate(self._models[:-1])) | {-1: self._models[-1]}
        fitted = calibration.calibrate(self._experts, weights, models, table, trusted, self._seed)
        return weights | {"calibration": fitted}

    def held_out(self) -> list[tuple[np.ndarray, Arrays]]:
        """Returns each fold's rows, with a model whose experts and fusion were fitted on the other folds.

        So an audit can hide, exchange or permute the inputs of held-out rows at the cost of one fit of the
        experts. The folds share their scaling, prior, landmarks and ridge penalties, and a fold's labels
        trained the experts whose outputs fit its fusion.
        """
        (table, *arrays), train, found = self._out_of_fold, self._table.train, []
        for fold, models in enumerate(self._models[:-1]):
            kept = np.flatnonzero(table.folds != fold)
            others = _OutOfFold(table.take(kept), *take(arrays, kept))
            found.append((train.rows[train.folds == fold], self._weights(others, models)))
        return found

    def _weights(self, out_of_fold: _OutOfFold, models: Arrays) -> Arrays:
        table, prior = out_of_fold.table, self._prior
        validates, singles = np.isin(table.rows, self._validation), np.eye(len(table.xs), dtype=bool)
        alone = map(out_of_fold.stack, fusion.slots(singles))
        exposed = np.array([_overfitted(stack, table, validates, m, prior) for m, stack in enumerate(alone)])
        by_slot = {}
        for slot, mask in out_of_fold.masks.items():
            rows = fusion.rows_with(table.present, mask, validates | ~(mask & exposed).any(axis=1))
            by_slot[slot] = _fit_pattern(out_of_fold.stack(slot), table, rows, prior, self._equal)
        fits = [by_slot[slot] for slot in fusion.stand_ins(len(singles))]
        # The last own pattern has every modality, so it shows each row as it really is.
        whole = out_of_fold.stack(len(fusion.own_patterns(len(singles))) - 1)
        trusted = validates | ~(table.present & exposed).any(axis=1)
        real, counts = np.unique(table.present[trusted], axis=0, return_counts=True)
        real = real[(counts >= _COMMON_ROWS) & real.any(axis=1) & ~real.all(axis=1)]
        for pattern in real:
            rows = np.flatnonzero(trusted & (table.present == pattern).all(axis=1))
            fits.append(_fit_pattern(whole, table, rows, prior, self._equal))
        weights = jax.tree.map(lambda *arrays: np.stack(arrays), *fits)

        def fused(seen: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            fitted = {name: array[places] for name, array in weights.items()}
            stack = fusion.stacked(out_of_fold.own, whole[:, :, -1], seen)
            return fusion.fused(fitted, stack), fitted["loss"]

        outputs = fused(table.present, fusion.real_slots(table.present, real))[0]
        each = (fused(seen, fusion.slots(seen)) for seen in table.present & singles[:, None])
        own, variances = map(np.stack, zip(*each, strict=True))
        known = (array[trusted] for array in (outputs, table.present, table.targets, table.weights))
        named = dict(zip(self._experts, weights["experts"].swapaxes(0, 1), strict=True))
        return {
            "columns": self._table.columns,
            "experts": models,
            "fusion": weights | {"experts": named},
            "real_patterns": real,
            "absence": fusion.fit_absence(*known),
            "prior": prior,
            "conflict_rate": np.asarray(conflict.RATE * self._conflict),
            "evidence": conflict.fit_evidence(own, variances, table.present, prior, weights["loss"][0]),
            "overfitted": np.array(used(self._table.columns))[exposed],
        }
