"""`mrlns_plus` as a method: its settings, its experts' runs, and what a fitted one offers."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.model import Trial, Weights
from mrlns_jax.experts import EXPERTS
from mrlns_jax.experts.features import softened, used
from mrlns_jax.experts.network import encode
from mrlns_jax.experts.table import FeatureTable, column_blocks, require_memory, tabulate
from mrlns_jax.plus import prediction
from mrlns_jax.plus.stacking import Stack
from mrlns_jax.training.predictor import Predictor, Problem
from sweep_jax import Result, Run


class Plus(Predictor):
    """Experts on each modality and on all, fused by how they do on rows that they have not seen.

    Its weights are NumPy arrays, and it predicts without JAX.
    """

    code_names = ("code",)
    needs_validation = False

    plus_folds: Annotated[int, "The folds of the training rows on which experts are judged.", "[2, 20]"] = 5
    plus_experts: Annotated[
        tuple[Literal[tuple(EXPERTS)], ...],  # type: ignore[valid-type]
        f"The experts to fuse, from {', '.join(EXPERTS)}.",
    ] = tuple(EXPERTS)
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

    def prepare(self, trial: Trial) -> FeatureTable:
        return tabulate(trial.data, self.problem.target, trial.seed, self.plus_folds)

    def runs(self, trial: Trial) -> list[Run]:
        start = trial.name.removesuffix("all") if trial.name.endswith("/all") else f"{trial.name};"
        return [
            replace(run, name=start + run.name)
            for expert in self.experts.values()
            for run in expert.runs(trial.prepared.training_rows(expert.form), trial.seed)
        ]

    def sweep_arguments(self, trial: Trial) -> dict[str, Any]:
        """A trial has one sweep, so the engine trains at most one family."""
        found = (
            each.sweep_arguments(trial.prepared.training_rows(each.form)) for each in self.experts.values()
        )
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
        return self.problem.target.from_columns(prediction.outputs(self.experts, weights[0], data, rows))

    def subset_outputs(self, weights: Weights, data: Dataset) -> Callable[[np.ndarray], np.ndarray]:
        """Returns a cheap function from a mask of the modalities to every row's outputs from those alone."""
        fuse = prediction.subset_outputs(self.experts, weights[0], data, np.arange(len(data)))
        return lambda subset: self.problem.target.from_columns(fuse(subset))

    def codes(self, weights: Weights, data: Dataset) -> list[np.ndarray]:
        """Returns each modality's hidden features in the first fold's network, or zeros where it is absent.

        The folds' networks order their features differently, so a mean over them would mean nothing.
        """
        columns, models = weights[0]["columns"], weights[0]["experts"]
        if "networks" not in models:
            raise ValueError("Only the networks have codes. Fit again with them among the experts.")
        found = np.hstack(
            [
                encode(models["networks"]["folds"]["0"], softened(models["softening"], xs))
                * seen.T[..., None]
                for xs, seen in column_blocks(columns, data, np.arange(len(data)))
            ]
        )
        whole = np.zeros((len(data.inputs), *found.shape[1:]), np.float32)
        whole[used(columns)] = found
        return list(whole)

    def explain(self, weights: Weights, data: Dataset) -> prediction.Explanation:
        """The parts of a value are in the label's own units."""
        parts, conflict = prediction.explain(self.experts, weights[0], data)
        return prediction.Explanation(parts * self.problem.target.scale, conflict)

    def _stack(self, trial: Trial, results: Sequence[Result]) -> Stack:
        given = np.arange(0) if trial.data.valid_is_drawn else trial.data.split.valid
        switches = self.plus_conflict, self.plus_fusion == "equal"
        return Stack(self.experts, trial.prepared, trial.seed, results, given, *switches)
