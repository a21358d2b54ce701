"""The methods that the engine trains: their runs, and their compiled inference."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fit_jax.data.dataset import Dataset
from fit_jax.frames import Frames, Modality, pooled
from fit_jax.model import BatchSize, Epochs, Trial, Weights
from fit_jax.settings import declared
from mrlns_jax.backbones.mlp import Encoded
from mrlns_jax.methods import BACKBONES, METHODS, network, setting_owners
from mrlns_jax.migrations.weights import upgraded
from mrlns_jax.networks.bert import bucketed_batches
from mrlns_jax.training.model import Network, averaged, exported
from mrlns_jax.training.predictor import Predictor, Problem
from mrlns_jax.training.recipe import Recipe
from sweep_jax import Method, Result, Run, shuffled_batches
from sweep_jax.buckets import bucket
from sweep_jax.inference import Compiled
from sweep_jax.runs import Batches


class Inference:
    """A network's compiled functions. Networks with an equal `key` share their programs."""

    def __init__(self, network: Network, key: Hashable) -> None:
        self._network = network
        self.encode, self.predict, self.codes, self.complements = (
            Compiled((key, function.__name__), function, network.precision)
            for function in (network.encode, network.predict, self._codes, self._complements)
        )

    def _codes(self, weights: Weights, inputs: Sequence[Modality], part: str = "extractor") -> list[Array]:
        invariant, specific, _ = self._network.codes(weights, inputs, part)
        return [pooled(code) for both in zip(invariant, specific, strict=True) for code in both]

    def _complements(self, weights: Weights, inputs: Sequence[Modality]) -> tuple[Array, ...]:
        """Returns the heads' outputs on R and on C, and ‖R − C‖₂. Each is B×2×M, by kind of code."""
        parts = "extractor", "complement"
        outputs = [
            self._network.head_outputs(weights, self._network.codes(weights, inputs, p)) for p in parts
        ]
        pairs = zip(*(self._codes(weights, inputs, part) for part in parts), strict=True)
        distances = jnp.array([jnp.linalg.norm(r - c, axis=-1) for r, c in pairs]).reshape(len(inputs), 2, -1)
        return *(jnp.moveaxis(each, 2, 0) for each in outputs), distances.T


def _weighted_batches(rows: np.ndarray, weights: np.ndarray | None, size: int, seed: int) -> Batches:
    """Draws rows in proportion to their weights, which weights any loss, even one that spans the batch."""
    order = shuffled_batches(np.arange(len(rows)), size, seed)

    def batches(epoch: int) -> np.ndarray:
        if weights is None:
            return rows[order(epoch)]
        # Systematic resampling: each row comes its expected number of times, rounded up or down.
        points = (np.arange(len(rows)) + np.random.default_rng([seed, epoch, 1]).random()) / len(rows)
        edges = np.cumsum(weights[rows])
        return rows[np.searchsorted(edges / edges[-1], points, side="right")][order(epoch)]

    return batches


@dataclass(frozen=True)
class _BuildWithRows:
    """The `build` of a model with state for each of `rows` rows. Equal ones share their compilation."""

    model: "Neural" = field(compare=False)
    key: Hashable
    rows: int

    def __call__(self, **traced: Any) -> Method:
        return self.model.method(rows=self.rows, **traced)


class Neural(Predictor):
    """A backbone with the terms of a method, or a baseline."""

    code_names = ("invariant", "specific")

    epochs: Epochs = 20
    batch_size: BatchSize = None
    patience: Annotated[int | None, "Stops this many epochs after the best. 'auto' is each model's own."] = (
        None
    )

    def __init__(self, name: str, config: Mapping[str, Any], problem: Problem) -> None:
        super().__init__(name, config, problem)
        self._network = self._built(config, problem.target)
        given = {"batch_size": self.batch_size, "patience": self.patience}
        self._recipe = replace(self._network.recipe, **{key: value for key, value in given.items() if value})

    @classmethod
    def owners(cls, name: str) -> list[type]:
        return [cls, *setting_owners(name)]

    def settings(self) -> dict[str, Any]:
        return super().settings() | self._network.settings()

    def recipe(self) -> dict[str, Any]:
        return asdict(self._recipe)

    def numbers(self) -> dict[str, float]:
        """A backbone of the user's own may branch on any setting, so it gets plain numbers."""
        rate = {"learning_rate": self._recipe.learning_rate}
        return {} if self.problem.backbone else super().numbers() | rate

    def check(self, data: Dataset) -> None:
        if self._network.needs_three and len(data.inputs) != 3:
            ours = self.settings().get("backbone")
            raise ValueError(
                f"{f'`backbone={ours}`' if ours else self.name} needs text, audio and vision, in that order, "
                f"and the data gives {', '.join(data.inputs)}. Name three modalities, or another model."
            )
        if (
            getattr(self._network.model, "regression_only", False)
            and self.problem.target.task != "regression"
        ):
            raise ValueError(
                f"{self.name} is for regression only, and the labels are classes. Give a numeric label as a "
                "regression task, or name another model."
            )

    def runs(self, trial: Trial) -> list[Run]:
        (train, valid, _), traced = trial.data.split, {**trial.traced, "span": self.problem.target.span}
        size, bert = self._recipe.batch_size, self.problem.bert
        if bert and bert.training_lengths:
            batches = bucketed_batches(train, trial.data.values[0].lengths, size, trial.seed)
        else:
            batches = _weighted_batches(train, trial.data.weights, size, trial.seed)
        return [Run(trial.name, trial.seed, batches, traced, valid if len(valid) else None)]

    def method(self, *, rows: int = 0, **traced: Any) -> Method:
        target = replace(self.problem.target, span=traced.pop("span", self.problem.target.span))
        return self._built({**self.config, **traced}, target).method(rows=rows)

    def sweep_arguments(self, trial: Trial) -> dict[str, Any]:
        data = trial.data
        steps = [x.values.shape[1] if isinstance(x, Frames) else 1 for x in data.values]
        weights = (
            {}
            if data.weights is None
            else {"validation_weight": np.float32(data.weights / data.weights.mean())}
        )
        arguments: dict[str, Any] = {
            "data": {"inputs": data.values, "label": self.problem.target.encode(data.labels)} | weights,
            "epochs": self.epochs,
            "patience": self._recipe.patience if len(data.split.valid) else None,
            "precision": self._network.precision,
            "upgrade": functools.partial(
                upgraded, network=self.settings().get("backbone", self.name), steps=steps
            ),
        }
        if self._network.needs_rows:
            arguments["data"]["row"] = np.arange(len(data), dtype=np.int32)
            arguments["build"] = _BuildWithRows(self, self.program_key(), bucket(len(data)))
        return arguments

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        return averaged(results[0].params, results[0].state)

    def exported(self, weights: Weights) -> Weights:
        return exported(weights)

    @property
    def inference(self) -> Inference:
        """Terms and training settings do not change inference, so the methods on a backbone share it."""
        kind: Any = type(self._network.model)
        sizes = repr([kind.settings(self._network.model), self.config.get("hidden")])
        return Inference(self._network, (kind, sizes, self.static_problem()))

    def block(self, weights: Weights, data: Dataset, rows: np.ndarray) -> list[Modality]:
        block = super().block(weights, data, rows)
        return list(self.inference.encode(exported(weights), block)) if self.problem.bert else block

    def predict(self, weights: Weights, block: Sequence[Modality]) -> Array:
        return self.inference.predict(weights, block)

    def codes(self, weights: Weights, data: Dataset) -> list[np.ndarray]:
        """Returns each modality's invariant code and then its specific one, averaged over time."""
        return self.apply(self.inference.codes, exported(weights), data, np.arange(len(data)))

    def _built(self, config: Mapping[str, Any], target: Any) -> Network:
        backbone, encoders, names = self.problem.backbone, self.problem.network, self.problem.modalities
        config = {**config, "recipe": Recipe(**config["recipe"]) if config.get("recipe") else None}
        if encoders is not None and self.name in METHODS:
            encoders = encoders if isinstance(encoders, Mapping) else dict.fromkeys(names, encoders)
            if backbone or config.get("backbone", "mlp") != "mlp" or not set(encoders) <= set(names):
                raise ValueError(f"network needs backbone='mlp', and can only name the modalities {names}.")
            backbone = Encoded(config, [encoders.get(name) for name in names])
        elif backbone:  # Of our backbones' settings it gets those that it declares, and `hidden`.
            others = {name for ours in BACKBONES.values() for name in declared(ours)}
            others -= {"hidden", *declared(type(backbone))}
            config = {name: value for name, value in config.items() if name not in others}
        return network(self.name, config, target, backbone, self.problem.bert)
