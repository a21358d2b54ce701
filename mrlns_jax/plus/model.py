"""`mrlns_plus` as a method: its settings, its folds' runs, and what a fitted one offers."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.model import BatchSize, Epochs, LearningRate, Trial, WeightDecay, Weights
from mrlns_jax.plus import fitting, networks, prediction
from mrlns_jax.training.cross_validated import CrossValidated, samples_of
from sweep_jax import Result, Run

_OPTIMISER = ("batch_size", "learning_rate", "weight_decay")


class Plus(CrossValidated):
    """Experts on each modality and on all, fused by how they do on rows that they have not seen."""

    code_names = ("code",)
    log_outputs = prediction.outputs

    epochs: Epochs = 20
    batch_size: BatchSize = None
    learning_rate: LearningRate = None
    weight_decay: WeightDecay = None
    plus_folds: Annotated[int, "The folds of the training rows on which experts are judged.", "[2, 20]"] = 5
    plus_experts: Annotated[
        tuple[fitting.Family, ...], "The experts to fuse, from networks, linear, kernel and trees."
    ] = ("networks", "linear", "kernel", "trees")
    plus_fusion: Annotated[Literal["fitted", "equal"], "The weights of the calibrated experts."] = "fitted"
    plus_conflict: Annotated[bool, "Discounts a modality that contradicts the others."] = True

    def settings(self) -> dict[str, Any]:
        idle = () if "networks" in self.plus_experts else ("epochs", *_OPTIMISER)
        return {name: value for name, value in super().settings().items() if name not in idle}

    def runs(self, trial: Trial) -> list[Run]:
        if "networks" not in self.plus_experts:
            return []
        start = trial.name.removesuffix("all") if trial.name.endswith("/all") else f"{trial.name};"
        runs = self._plan(trial.data, trial.seed).runs
        return [replace(run, name=f"{start}inner_fold={fold}") for fold, run in enumerate(runs, start=1)]

    def sweep_arguments(self, trial: Trial) -> dict[str, Any]:
        data = trial.data
        plan = self._plan(data, 0)
        return {"build": plan.build, "data": plan.data, "epochs": plan.epochs}

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        data, fits = trial.data, self._fits(trial, results)
        params, valid = fits.final(), data.split.valid
        if len(params["overfitted"]):
            names = ", ".join(f"'{list(data.inputs)[m]}'" for m in params["overfitted"])
            warnings.warn(
                f"{names} did far worse on the validation rows than on folds of the training rows, as "
                "features do that were fitted to the training labels. The validation rows set its weights.",
                stacklevel=2,
            )
        if not data.valid_is_drawn:
            return params, {}
        parts = [(own, fold) for rows, fold in fits.held_out() if len(own := np.intersect1d(rows, valid))]
        outputs = np.concatenate([self.outputs((fold, {}), data, rows) for rows, fold in parts])
        return params, {"validation": outputs[np.argsort(np.concatenate([rows for rows, _ in parts]))]}

    def held_out(self, trial: Trial, results: Sequence[Result]) -> list[tuple[np.ndarray, Weights]]:
        """Returns each fold's rows, with weights that were fitted on the other folds."""
        return [(rows, (params, {})) for rows, params in self._fits(trial, results).held_out()]

    def codes(self, weights: Weights, data: Dataset) -> list[np.ndarray]:
        return list(prediction.codes(weights[0], data.values, data.present).swapaxes(0, 1))

    def explain(self, weights: Weights, data: Dataset) -> prediction.Explanation:
        """The parts of a value are in the label's own units."""
        parts, conflict = prediction.explain(weights[0], data.values, data.present)
        return prediction.Explanation(parts * self.problem.target.scale, conflict)

    def _plan(self, data: Dataset, seed: int) -> networks.Plan:
        given = {name: getattr(self, name) for name in _OPTIMISER if getattr(self, name) is not None}
        samples = samples_of(data, self.problem.target, seed)
        return networks.plan(samples, folds=self.plus_folds, most_epochs=self.epochs, **given)

    def _fits(self, trial: Trial, results: Sequence[Result]) -> fitting.Fits:
        options = fitting.Options(self.plus_experts, self.plus_conflict, self.plus_fusion == "equal")
        samples = samples_of(trial.data, self.problem.target, trial.seed)
        return fitting.Fits(samples, results, options, self.plus_folds)
