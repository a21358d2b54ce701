"""Fits the experts fold by fold, and then the fusion on what they say of held-out rows."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from mrlns_jax.plus import fusion
from mrlns_jax.plus.features import Weights, fit_softening, softened, used
from mrlns_jax.plus.forest import fit_trees, tree_outputs
from mrlns_jax.plus.networks import network_outputs
from mrlns_jax.plus.ridge import fit_kernel, fit_linear, kernel_outputs, linear_outputs
from mrlns_jax.plus.samples import FOLDS, ExpertOutputs, Samples, Table, in_blocks, tabulate
from sweep_jax import Result

Family = Literal["networks", "linear", "kernel", "trees"]

_FITS = {"linear": fit_linear, "kernel": fit_kernel, "trees": fit_trees}
_OUTPUTS: dict[str, Callable[[Weights, list[np.ndarray]], ExpertOutputs]] = {
    "networks": network_outputs,
    "linear": linear_outputs,
    "kernel": kernel_outputs,
    "trees": tree_outputs,
}
_PLAIN = ("linear",)  # The other families read softened columns.
_FUSION_ROWS = 4000
_FEW_ROWS = 30
_CONFLICT_RATE = 0.1


@dataclass(frozen=True)
class Options:
    """Switches for an ablation.

    Attributes:
        experts: The families of experts to fuse.
        conflict: Whether to discount a modality that contradicts the others or is far from the training rows.
        equal_weights: Whether all calibrated experts get the same weight.
    """

    experts: tuple[Family, ...] = ("networks", "linear", "kernel", "trees")
    conflict: bool = True
    equal_weights: bool = False

    def __post_init__(self) -> None:
        if not self.experts or not set(self.experts) <= set(_OUTPUTS):
            raise ValueError(f"experts must be some of {', '.join(_OUTPUTS)}, not {self.experts!r}.")


_ALL = Options()


def expert_outputs(experts: Weights, xs: list[np.ndarray]) -> ExpertOutputs:
    """What the F families in `experts` make of some rows: B×F×M×K own outputs, and B×F×K joint ones."""
    plain, soft = ([x.astype(float) for x in form] for form in (xs, softened(experts["softening"], xs)))
    outputs_by_family = [
        read(experts[family], plain if family in _PLAIN else soft)
        for family, read in _OUTPUTS.items()
        if family in experts
    ]
    return np.stack([own for own, _ in outputs_by_family], axis=1), lambda seen: np.stack(
        [j(seen) for _, j in outputs_by_family], 1
    )


class _Experts(NamedTuple):
    """`models` holds the experts without each fold, and last those for new rows."""

    columns: Weights
    train: Table
    valid: Table | None
    models: list[Weights]


def _one_thread_fewer() -> Any:
    """Leaves one of the linear algebra's threads to the trees, which grow meanwhile."""
    blas = ThreadpoolController().select(user_api="blas")
    return blas.limit(limits=max([1, *(library["num_threads"] - 1 for library in blas.info())]))


def _fit_experts(samples: Samples, results: Sequence[Result], options: Options, folds: int) -> _Experts:
    networks = "networks" in options.experts
    if networks and len(results) < 2:
        raise ValueError("Give the results of all runs of `networks.plan`, or leave the networks out.")
    columns, train, valid = tabulate(samples, len(results) if networks else folds, warn=not networks)
    softening = fit_softening(train.xs, train.present, columns)
    soft = train.softened(softening)

    def fit_families(names: set[str]) -> dict[str, list[Weights]]:
        return {
            family: fit(train if family in _PLAIN else soft, np.random.default_rng([samples.seed, index]))
            for index, (family, fit) in enumerate(_FITS.items())
            if family in names and family in options.experts
        }

    with _one_thread_fewer(), ThreadPoolExecutor(1) as pool:
        ridges, trees = pool.submit(fit_families, {"linear", "kernel"}), fit_families({"trees"})
        families = ridges.result() | trees
    if networks:
        params = {str(fold): jax.tree.map(np.asarray, result.params) for fold, result in enumerate(results)}
        chosen = [*({fold: own} for fold, own in params.items()), params]
        families["networks"] = [{"folds": own, "base": fusion.constant(train.prior)} for own in chosen]
    models = [dict(zip(families, parts, strict=True)) for parts in zip(*families.values(), strict=True)]
    return _Experts(columns, train, valid, [model | {"softening": softening} for model in models])


class _OutOfFold(NamedTuple):
    """What experts say of rows that they have not seen. In `table`, validation rows are fold -1.

    There is one B×M mask for each set of weights, and `joints` holds the joint outputs under each.
    """

    table: Table
    masks: list[np.ndarray]
    own: np.ndarray
    joints: np.ndarray

    def stack(self, slot: int) -> np.ndarray:
        """All outputs under one of the masks."""
        return fusion.stacked(self.own, self.joints[slot], self.masks[slot] & self.table.present)


def _fusion_table(experts: _Experts, rng: np.random.Generator) -> Table:
    """A bounded sample of the training rows, and of the validation rows as fold -1."""
    tables = [experts.train]
    if (valid := experts.valid) is not None:
        tables.append(valid._replace(folds=valid.folds - 1))
    tables = [table.take(np.sort(rng.permutation(len(table.rows))[:_FUSION_ROWS])) for table in tables]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *tables)


def _out_of_fold(experts: _Experts, seed: int) -> _OutOfFold:
    rng = np.random.default_rng(seed)
    table = _fusion_table(experts, rng)
    rows, count = shape = table.present.shape
    masks = [np.broadcast_to(pattern, shape) for pattern in fusion.own_patterns(count)]
    ranks = (rng.random(shape) + ~table.present).argsort(axis=1).argsort(axis=1)
    masks += [ranks < size for size in fusion.shared_sizes(count)]
    families, outputs = len(experts.models[0].keys() & _OUTPUTS), table.targets.shape[1]
    own = np.zeros((rows, families, count, outputs), np.float32)
    joints = np.zeros((len(masks), rows, families, outputs), np.float32)
    for fold in np.unique(table.folds):
        for block in in_blocks(np.flatnonzero(table.folds == fold)):
            own[block], joint = expert_outputs(experts.models[fold], [x[block] for x in table.xs])
            joints[:, block] = [joint(mask[block] & table.present[block]) for mask in masks]
    return _OutOfFold(table, masks, own, joints)


def _fit_pattern(
    stack: np.ndarray, table: Table, rows: np.ndarray, prior: np.ndarray, equal: bool
) -> Weights:
    """Rows of one group are partly repeats, so together they count as less evidence than their number."""
    worth = len(rows) * (len(np.unique(table.groups[rows])) / len(rows)) ** 0.5
    weights = table.weights[rows] * worth / table.weights[rows].sum()
    return fusion.fit_weights(stack[rows], prior, table.targets[rows], weights, equal)


def _overfitted(alone: np.ndarray, table: Table, m: int, prior: np.ndarray) -> bool:
    """Whether modality m alone does far worse on validation rows than on folds, as if it saw the labels."""
    folds, valid = (
        np.flatnonzero(table.present[:, m] & side) for side in (table.folds >= 0, table.folds < 0)
    )
    if min(len(folds), len(valid)) < 10:
        return False
    outputs = fusion.fused(_fit_pattern(alone, table, folds, prior, False), alone)
    errors = fusion.losses(outputs, table.targets)
    gains = fusion.losses(fusion.constant(prior)[None], table.targets) - errors
    drop = gains[folds].mean() - gains[valid].mean()
    noise = gains[folds].std() * np.sqrt(1 / len(folds) + 1 / len(valid))
    return bool(drop > 3 * noise and errors[valid].mean() > 1.5 * errors[folds].mean())


def _rows_for(table: Table, mask: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The rows that have every modality of the mask, or if those are few, all that have any."""
    complete = allowed & (table.present >= mask).all(axis=1)
    partial = allowed & (table.present & mask).any(axis=1)
    return np.flatnonzero(complete if complete.sum() >= _FEW_ROWS else partial if partial.any() else allowed)


def _fit_fusion(out_of_fold: _OutOfFold, prior: np.ndarray, equal: bool) -> tuple[Weights, np.ndarray]:
    """The table of weights for `fusion.weights_for`, and which modalities the validation rows exposed."""
    table = out_of_fold.table
    alone = fusion.slots(np.eye(len(table.xs), dtype=bool))
    exposed = np.array(
        [_overfitted(out_of_fold.stack(slot), table, m, prior) for m, slot in enumerate(alone)]
    )
    fits = []
    for slot, mask in enumerate(out_of_fold.masks):
        allowed = (table.folds < 0) | ~(mask & exposed).any(axis=1)
        fits.append(
            _fit_pattern(out_of_fold.stack(slot), table, _rows_for(table, mask, allowed), prior, equal)
        )
    return jax.tree.map(lambda *arrays: np.stack(arrays), *fits), exposed


def outlier_scores(xs: list[np.ndarray]) -> np.ndarray:
    """B×M: each modality's mean squared distance from the training mean, which is about 1 for its like."""
    return np.stack([np.square(x).mean(axis=1, dtype=float) for x in xs], axis=1)


def _outlier_thresholds(train: Table) -> np.ndarray:
    """The remoteness beyond which each modality is taken as corrupt. Few columns stray far by chance."""
    distances = outlier_scores(train.xs).T
    usual = [np.quantile(own[known], 0.999) for own, known in zip(distances, train.present.T, strict=True)]
    return np.maximum(1.5 * np.array(usual), [3 + 30 / x.shape[1] for x in train.xs])


def _weights(experts: _Experts, out_of_fold: _OutOfFold, options: Options, fold: int = -1) -> Weights:
    table, exposed = _fit_fusion(out_of_fold, experts.train.prior, options.equal_weights)
    return {
        "columns": experts.columns,
        "experts": experts.models[fold],
        "fusion": table,
        "prior": experts.train.prior,
        "reach": _outlier_thresholds(experts.train),
        "conflict_rate": np.asarray(_CONFLICT_RATE * options.conflict),
        "overfitted": np.array(used(experts.columns))[exposed],
    }


class Fits:
    """Fits the experts once, for both the final model and the models of the folds.

    Args:
        samples: Those that `networks.plan` was given.
        results: The results of that plan's runs, in order. They are not read if the networks are off.
        options: Switches for an ablation.
        folds: The number of folds if the networks are off; otherwise there is one for each result.
    """

    def __init__(
        self, samples: Samples, results: Sequence[Result], options: Options = _ALL, folds: int = FOLDS
    ) -> None:
        self._experts, self._options = _fit_experts(samples, results, options, folds), options
        self._out_of_fold = _out_of_fold(self._experts, samples.seed)

    def final(self) -> Weights:
        """Returns all that prediction needs, as a nested dictionary of NumPy arrays.

        Its entry `overfitted` lists the modalities that did far worse on the validation rows than on the
        folds, as features do that were fitted to the training labels. Only validation rows set their weights.
        """
        return _weights(self._experts, self._out_of_fold, self._options)

    def held_out(self) -> list[tuple[np.ndarray, Weights]]:
        """Returns each fold's rows, with a model whose experts and fusion were fitted on the other folds.

        So an audit can hide, exchange or permute the inputs of held-out rows at the cost of one fit of the
        experts. The folds share their scaling, prior, landmarks and ridge penalties, and a fold's labels
        trained the experts whose outputs fit its fusion.
        """
        (table, masks, own, joints), train, models = self._out_of_fold, self._experts.train, []
        for fold in range(len(self._experts.models) - 1):
            kept = np.flatnonzero(table.folds != fold)
            others = _OutOfFold(table.take(kept), [mask[kept] for mask in masks], own[kept], joints[:, kept])
            weights = _weights(self._experts, others, self._options, fold)
            models.append((train.rows[train.folds == fold], weights))
        return models
