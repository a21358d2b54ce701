"""`mrlns_plus` as a method: its settings, its experts' runs, and what a fitted one offers."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.model import Trial, Weights
from mrlns_jax.experts import EXPERTS
from mrlns_jax.experts.features import softened, used, within_limits
from mrlns_jax.experts.network import embedded, encode
from mrlns_jax.experts.table import column_blocks, require_memory, tabulate
from mrlns_jax.plus import prediction
from mrlns_jax.plus.labels import LabelScale, chosen_scale
from mrlns_jax.plus.stacking import Prepared, Stack
from mrlns_jax.training.predictor import Predictor, Problem
from sweep_jax import Result, Run


def _scale(weights: Weights) -> LabelScale:
    return LabelScale.of(weights[0]["experts"]["labels"])


class Plus(Predictor):
    """Experts on each modality and on all, fused by how they do on rows that they have not seen.

    Its weights are NumPy arrays, and it predicts without JAX.
    """

    code_names = ("code",)
    needs_validation = False
    revision = 2

    plus_folds: Annotated[int, "The folds of the training rows on which experts are judged.", "[2, 20]"] = 5
    plus_experts: Annotated[
        tuple[Literal[tuple(EXPERTS)], ...],  # type: ignore[valid-type]
        f"The experts to fuse, from {', '.join(EXPERTS)}.",
    ] = tuple(name for name, expert in EXPERTS.items() if expert.by_default)
    plus_fusion: Annotated[Literal["fitted", "equal"], "The weights of the calibrated experts."] = "fitted"
    plus_conflict: Annotated[bool, "Discounts a modality that contradicts the others."] = True

    def __init__(self, name: str, config: Mapping[str, Any], problem: Problem) -> None:
        super().__init__(name, config, problem)
        if not self.plus_experts or not set(self.plus_experts) <= set(EXPERTS):
            raise ValueError(f"`plus_experts` must be some of {', '.join(EXPERTS)}, not {self.plus_experts}.")
        self.experts = {name: kind(config) for name, kind in EXPERTS.items() if name in self.plus_experts}

    @classmethod
    def owners(cls, name: str) -> list[type]:
        return [*EXPERTS.values(), cls]

    def settings(self) -> dict[str, Any]:
        own = {name: value for expert in self.experts.values() for name, value in expert.settings().items()}
        return own | super().settings()

    def check(self, data: Dataset) -> None:
        super().check(data)
        require_memory(data, self.name)

    def prepare(self, trial: Trial) -> Prepared:
        table = tabulate(trial.data, self.problem.target, trial.seed, self.plus_folds)
        if self.problem.target.names:
            return Prepared(table, None)
        # One wild label would leave too few digits of the others in the standardised targets.
        labels = trial.data.labels.astype(float)[:, None]
        train = table.train._replace(targets=labels[table.train.rows])
        valid = table.valid and table.valid._replace(targets=labels[table.valid.rows])
        scale = chosen_scale(labels[table.train.rows, 0], table.training_rows("softened"))
        return Prepared(table._replace(train=train, valid=valid), scale)

    def runs(self, trial: Trial) -> list[Run]:
        start = trial.name.removesuffix("all") if trial.name.endswith("/all") else f"{trial.name};"
        return [
            replace(run, name=start + run.name)
            for expert in self.experts.values()
            for run in expert.runs(trial.prepared.for_expert(expert), trial.seed)
        ]

    def sweep_arguments(self, trial: Trial) -> dict[str, Any]:
        """A trial has one sweep, so the engine trains at most one family."""
        found = (each.sweep_arguments(trial.prepared.for_expert(each)) for each in self.experts.values())
        (arguments,) = filter(None, found)
        return arguments

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        data, stack = trial.data, self._stack(trial, results)
        params, valid = stack.final(), data.split.valid
        if len(params["overfitted"]):
            names = ", ".join(f"'{list(data.inputs)[m]}'" for m in params["overfitted"])
            warnings.warn(
                f"{names} did far worse on the validation rows than on folds of the training rows, as "
                "features do that were fitted to the training labels. The validation rows set its weights.",
                stacklevel=2,
            )
        if not (data.valid_is_drawn and len(valid)):
            return params, {}
        parts = [(own, fold) for rows, fold in stack.held_out() if len(own := np.intersect1d(rows, valid))]
        outputs = np.concatenate([self.outputs((fold, {}), data, rows) for rows, fold in parts])
        return params, {"validation": outputs[np.argsort(np.concatenate([rows for rows, _ in parts]))]}

    def held_out(self, trial: Trial, results: Sequence[Result]) -> list[tuple[np.ndarray, Weights]]:
        """Returns each fold's rows, with weights that were fitted on the other folds."""
        return [(rows, (params, {})) for rows, params in self._stack(trial, results).held_out()]

    def outputs(self, weights: Weights, data: Dataset, rows: np.ndarray) -> np.ndarray:
        return self._as_outputs(weights, prediction.outputs(self.experts, weights[0], data, rows))

    def regions(self, weights: Weights, data: Dataset, rows: np.ndarray, coverage: float) -> np.ndarray:
        """Returns N×K booleans for each row's set of classes, or its N×2 interval in the label's units."""
        if "calibration" not in weights[0]:
            raise ValueError("This model is from a release without intervals and sets. Fit it again.")
        found = prediction.regions(self.experts, weights[0], data, rows, coverage)
        if self.problem.target.names:
            return found
        scale = _scale(weights)
        return np.maximum(scale.from_fusion(found), 0 if scale.low >= 0 else -np.inf)

    def subset_outputs(self, weights: Weights, data: Dataset) -> Callable[[np.ndarray], np.ndarray]:
        """Returns a cheap function from a mask of the modalities to every row's outputs from those alone."""
        fuse = prediction.subset_outputs(self.experts, weights[0], data, np.arange(len(data)))
        return lambda subset: self._as_outputs(weights, fuse(subset))

    def codes(self, weights: Weights, data: Dataset) -> list[np.ndarray]:
        """Returns each modality's hidden features in the first fold's network, or zeros where it is absent.

        The folds' networks order their features differently, so a mean over them would mean nothing.
        """
        columns, models = weights[0]["columns"], weights[0]["experts"]
        if "networks" not in models:
            raise ValueError("Only the networks have codes. Fit again with them among the experts.")
        parts = []
        for xs, seen in column_blocks(columns, data, np.arange(len(data))):
            xs = embedded(
                models["networks"], softened(models["softening"], within_limits(models["limits"], xs))
            )
            parts.append(encode(models["networks"]["folds"]["0"], xs) * seen.T[..., None])
        found = np.hstack(parts)
        whole = np.zeros((len(data.inputs), *found.shape[1:]), np.float32)
        whole[used(columns)] = found
        return list(whole)

    def explain(self, weights: Weights, data: Dataset) -> prediction.Explanation:
        """The parts of a value are in the label's own units."""
        parts, conflict = prediction.explain(self.experts, weights[0], data)
        return prediction.Explanation(
            parts if self.problem.target.names else parts * _scale(weights).scale, conflict
        )

    def _as_outputs(self, weights: Weights, fused: np.ndarray) -> np.ndarray:
        target = self.problem.target
        if not target.names:
            fused = (_scale(weights).from_fusion(fused) - target.mean) / target.scale
        return target.from_columns(fused)

    def _stack(self, trial: Trial, results: Sequence[Result]) -> Stack:
        given = np.arange(0) if trial.data.valid_is_drawn else trial.data.split.valid
        switches = self.plus_conflict, self.plus_fusion == "equal"
        return Stack(self.experts, trial.prepared, trial.seed, results, given, *switches)
