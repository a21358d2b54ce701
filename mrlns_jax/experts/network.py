"""One small network per fold, with a head on each modality and one on those that are present."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fit_jax.model import BatchSize, Epochs, LearningRate, WeightDecay
from fit_jax.nn.functions import cosine_decay
from fit_jax.nn.kernels import random_bytes
from mrlns_jax.experts.base import Expert, ExpertOutputs
from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.table import Rows, baseline
from mrlns_jax.losses import Task
from mrlns_jax.plus.losses import mrlns_plus_loss
from sweep_jax import Method, Result, Run
from sweep_jax.runs import Batches, Tree

_EPOCH_STEPS = 100
_HIDING = 0.3  # The chance that a modality is hidden from the joint head.


class FoldNetwork(nn.Module):
    """Gives the joint head's B×K outputs, and the own heads' M×B×K. `seen` is B×M."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, xs: list[jax.Array], seen: jax.Array) -> tuple[jax.Array, jax.Array]:
        def dense(name: str, x: jax.Array, size: int) -> jax.Array:
            """A stack of inputs gets a stack of layers in one product, which compiles sooner."""
            kernel = self.param(f"{name}_kernel", _uniform, (*x.shape[:-2], x.shape[-1], size))
            bias = self.param(f"{name}_bias", nn.initializers.zeros, (*x.shape[:-2], 1, size))
            return x @ kernel + bias

        codes = nn.gelu(jnp.stack([dense(f"encoder_{m}", x, self.width) for m, x in enumerate(xs)]))
        shares = seen.T / jnp.sqrt(jnp.maximum(seen.sum(axis=1), 1))
        mixed = jnp.sum(dense("mixers", codes, self.width) * shares[..., None], axis=0)
        return dense("joint", nn.gelu(mixed), self.outputs), dense("heads", codes, self.outputs)


def _uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Draws as one vector, because the generator compiles slowly for more axes."""
    return (2 * jax.random.uniform(key, (math.prod(shape),)) - 1).reshape(shape) * math.sqrt(3 / shape[-2])


def _coarse_uniform(key: jax.Array, rows: int, columns: int) -> jax.Array:
    """Numbers in [0, 1) on a grid of 256. Four come from each random word, the dearest part of a step."""
    return random_bytes(key, (rows, columns)) / 256


@dataclass(frozen=True)
class _Build:
    """The engine's `build` function. Equal ones share a compilation."""

    classes: int
    width: int

    def __call__(self, learning_rate: Any, dropout: Any, weight_decay: Any, steps: Any) -> Method:
        network = FoldNetwork(self.width, max(self.classes, 1))
        task: Task = "multiclass" if self.classes else "regression"

        def init(key: jax.Array, batch: Tree) -> tuple[Tree, Tree]:
            return network.init(key, batch["xs"], batch["present"])["params"], {}

        def loss(params: Tree, state: Tree, batch: Tree, key: jax.Array, step: jax.Array) -> Tree:
            present, ends = batch["present"], np.cumsum([x.shape[1] for x in batch["xs"]])
            *noise, draws = jnp.split(_coarse_uniform(key, len(present), ends[-1] + len(ends)), ends, axis=1)
            xs = [x * (u >= dropout) / (1 - dropout) for x, u in zip(batch["xs"], noise, strict=True)]
            draws = jnp.where(present, draws, -1)
            seen = present & ((draws >= _HIDING) | (draws == draws.max(axis=1, keepdims=True)))
            heads: Tree = network.apply({"params": params}, xs, seen)
            joint, own = heads if self.classes else (head[..., 0] for head in heads)
            terms = mrlns_plus_loss(
                batch["labels"], joint, own, task, present=present.T, weights=batch["weights"]
            )
            return terms.joint + terms.sufficiency, (terms._asdict(), state)

        optimizer = optax.adamw(cosine_decay(learning_rate, steps), weight_decay=weight_decay)
        return Method(init, loss, optax.flatten(optimizer))


def _batches(rows: np.ndarray, size: int, seed: int) -> Batches:
    """Equally many batches in each epoch, however many rows a fold has, so that folds train side by side."""

    def batches(epoch: int) -> np.ndarray:
        rng, passes = np.random.default_rng([seed, epoch]), -(-_EPOCH_STEPS * size // len(rows))
        return np.resize(rng.permuted(np.tile(rows, (passes, 1)), axis=1), (_EPOCH_STEPS, size))

    return batches


def _gelu(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / np.pi) * x * (1 + 0.044715 * x * x)))


def _dense(params: Arrays, name: str, x: np.ndarray) -> np.ndarray:
    return x @ params[f"{name}_kernel"] + params[f"{name}_bias"]


def encode(params: Arrays, xs: list[np.ndarray]) -> np.ndarray:
    """M×B×width: one network's hidden features. Prediction uses NumPy, so it never waits for a compiler."""
    return _gelu(np.stack([_dense(params, f"encoder_{m}", x.astype(float)) for m, x in enumerate(xs)]))


class NetworkExpert(Expert):
    """One network for each fold. New rows get the mean of their outputs. An epoch is 100 batches.

    Sizes that are not given follow from the numbers of rows and columns: more rows get a wider network and
    more and larger batches, and more columns per row get more input dropout.
    """

    epochs: Epochs = 20
    batch_size: BatchSize = None
    learning_rate: LearningRate = None
    weight_decay: WeightDecay = None

    def runs(self, train: Rows, seed: int) -> list[Run]:
        rows, columns = len(train.rows), sum(x.shape[1] for x in train.xs)
        size = self.batch_size or (64 if rows < 10_000 else 256)
        settings = {
            "learning_rate": self.learning_rate or 0.003,
            "dropout": min(0.3, 2.5 * columns / rows),
            "weight_decay": 0.1 if self.weight_decay is None else self.weight_decay,
            "steps": self._epochs(rows) * _EPOCH_STEPS,
        }
        seeds = np.random.SeedSequence(seed).generate_state(train.folds.max() + 1).tolist()
        return [
            Run(
                f"inner_fold={fold + 1}",
                own,
                _batches(np.flatnonzero(train.folds != fold), size, own),
                settings,
            )
            for fold, own in enumerate(seeds)
        ]

    def sweep_arguments(self, train: Rows) -> dict[str, Any]:
        rows, outputs = train.targets.shape
        labels = np.int32(train.targets.argmax(axis=1)) if outputs > 1 else np.float32(train.targets[:, 0])
        data = {
            "xs": train.xs,
            "present": train.present,
            "labels": labels,
            "weights": np.float32(train.weights),
        }
        build = _Build(outputs if outputs > 1 else 0, 64 if rows < 2500 else 128)
        return {"build": build, "data": data, "epochs": self._epochs(rows)}

    def fit(self, train: Rows, seed: int, results: Sequence[Result]) -> list[Arrays]:
        params = {str(fold): jax.tree.map(np.asarray, result.params) for fold, result in enumerate(results)}
        chosen = [*({fold: own} for fold, own in params.items()), params]
        return [{"folds": own, "base": baseline(train.prior)} for own in chosen]

    def outputs(self, model: Arrays, xs: list[np.ndarray]) -> ExpertOutputs:
        networks = [model["folds"][fold] for fold in sorted(model["folds"])]
        codes = [encode(params, xs) for params in networks]
        own = np.mean(
            [_dense(params, "heads", code) for params, code in zip(networks, codes, strict=True)], 0
        )
        mixed = [_dense(params, "mixers", code) for params, code in zip(networks, codes, strict=True)]

        def joint(seen: np.ndarray) -> np.ndarray:
            shares = seen / np.sqrt(np.maximum(seen.sum(axis=1, keepdims=True), 1))
            outputs = [
                _dense(params, "joint", _gelu(np.einsum("bm,mbw->bw", shares, parts)))
                for params, parts in zip(networks, mixed, strict=True)
            ]
            return np.mean(outputs, axis=0) - model["base"]

        return own.swapaxes(0, 1) - model["base"], joint

    def _epochs(self, rows: int) -> int:
        return min(int(np.clip(rows // 240, 6, 15) + rows // 5000), self.epochs)
