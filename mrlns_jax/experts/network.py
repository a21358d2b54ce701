"""One small network per fold, with a head on each modality and one on those that are present."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from fit_jax.model import BatchSize, Epochs, LearningRate, WeightDecay
from mrlns_jax.experts.base import Expert, ExpertOutputs
from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.table import Rows, baseline
from mrlns_jax.plus.network import FoldModel, FoldNetwork
from mrlns_jax.training.model import averaged
from sweep_jax import Method, Result, Run
from sweep_jax.runs import Batches

_EPOCH_STEPS = 100
_PASSES = 26  # over the rows, unless a fold's held-out loss stops improving first
_LEAST_EPOCHS, _PATIENCE, _VALID_ROWS = 15, 3, 2048
_BINS, _ROWS_PER_BIN, _ALL_BINS = 32, 100, 384  # the most for a number, and for all numbers together
_BIN_GAIN = 3.0


def _knots(train: Rows) -> Arrays:
    """Cuts each column that has more than two values at its quantiles, as finely as the rows allow.

    Returns each bin's column, its ends, and the mean over the rows of how much of it their values fill.
    """
    samples = [x[has][:: -(-has.sum() // 4000)] for x, has in zip(train.xs, train.present.T, strict=True)]
    numbers = [np.flatnonzero(((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0)) for x in samples]
    # A power of two, so that data of like size shares a program.
    by_rows = 2 ** int(math.log2(max(len(train.rows) // _ROWS_PER_BIN, 1)))
    count = min(_BINS, by_rows, _ALL_BINS // max(sum(map(len, numbers)), 1))
    found = {}
    for m, (x, columns) in enumerate(zip(samples, numbers, strict=True)):
        if count > 1 and len(columns):
            edges = np.quantile(x[:, columns], np.linspace(0, 1, count + 1), axis=0).astype(np.float32)
            wide = np.diff(edges, axis=0) > 0
            bins = {
                "column": np.broadcast_to(columns, wide.shape)[wide],
                "low": edges[:-1][wide],
                "high": edges[1:][wide],
            }
            found[str(m)] = bins | {
                "mean": _filled(bins, x).mean(axis=0),
                "gain": np.full(1, _BIN_GAIN / np.sqrt(count), np.float32),
            }
    return {"bins": found}


def _filled(bins: Arrays, x: np.ndarray) -> np.ndarray:
    return np.clip((x[:, bins["column"]] - bins["low"]) / (bins["high"] - bins["low"]), 0, 1)


def embedded(model: Arrays, xs: list[np.ndarray]) -> list[np.ndarray]:
    """Adds how much of each of its bins a number fills (Gorishniy et al., 2022).

    The first layer then gives each number a piecewise linear embedding, as it gives each level a vector.
    """
    found = list(xs)
    for m, bins in model.get("bins", {}).items():
        x = xs[int(m)]
        found[int(m)] = np.hstack([x, (_filled(bins, x) - bins["mean"]) * bins["gain"]])
    return found


@dataclass(frozen=True)
class _Build:
    """The engine's `build` function. Equal ones share a compilation."""

    classes: int
    code: int
    width: int
    drops: bool

    def __call__(self, dropout: Any, **settings: Any) -> Method:
        network = FoldNetwork(self.code, self.width, max(self.classes, 1))
        model = FoldModel(network, "multiclass" if self.classes else "regression")
        return model.method(lambda _: dropout if self.drops else None, **settings)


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


def _hidden(params: Arrays, mixed: np.ndarray) -> np.ndarray:
    """The networks of format 2 have one layer fewer."""
    return _gelu(_dense(params, "hidden", _gelu(mixed))) if "hidden_kernel" in params else _gelu(mixed)


class NetworkExpert(Expert):
    """One network for each fold, which stops where that fold is predicted best. New rows get their mean.

    An epoch is 100 batches. Sizes that are not given grow with the rows, and the input dropout with the
    columns for each row.
    """

    epochs: Epochs = 20
    batch_size: BatchSize = None
    learning_rate: LearningRate = None
    weight_decay: WeightDecay = None
    plus_width: Annotated[int | None, "The width of the networks. 'auto' grows with the rows."] = None
    plus_dropout: Annotated[
        float | None, "The networks' input dropout. 'auto' grows with the columns for each row.", "[0, 1)"
    ] = None

    def runs(self, train: Rows, seed: int) -> list[Run]:
        rows = len(train.rows)
        size, sizes = self._batch_size(rows), np.bincount(train.folds)
        settings = self.rates(rows) | {
            "dropout": self._dropout(train),
            "steps": self._epochs(rows) * _EPOCH_STEPS,
        }
        runs = []
        for fold, own in enumerate(np.random.SeedSequence(seed).generate_state(len(sizes)).tolist()):
            held = np.random.default_rng(own).permutation(np.flatnonzero(train.folds == fold))
            valid = np.resize(held, min(rows // len(sizes) + 1, _VALID_ROWS))  # equally many for every run
            batches = _batches(np.flatnonzero(train.folds != fold), size, own)
            runs.append(Run(f"inner_fold={fold + 1}", own, batches, settings, valid))
        return runs

    def sweep_arguments(self, train: Rows) -> dict[str, Any]:
        rows, outputs = train.targets.shape
        data = {
            "xs": embedded(_knots(train), train.xs),
            "present": train.present,
            "labels": np.int32(train.targets.argmax(axis=1))
            if outputs > 1
            else np.float32(train.targets[:, 0]),
            "weights": np.float32(train.weights),
        }
        build = _Build(
            outputs if outputs > 1 else 0, *self.widths(rows, len(train.xs)), self._dropout(train) > 0
        )
        return {"build": build, "data": data, "epochs": self._epochs(rows), "patience": _PATIENCE}

    def fit(self, train: Rows, seed: int, results: Sequence[Result]) -> list[Arrays]:
        params = {str(fold): averaged(run.params, run.state)[0] for fold, run in enumerate(results)}
        chosen, shared = [*({fold: own} for fold, own in params.items()), params], _knots(train)
        return [{"folds": own, "base": baseline(train.prior)} | shared for own in chosen]

    def outputs(self, model: Arrays, xs: list[np.ndarray]) -> ExpertOutputs:
        networks, xs = [model["folds"][fold] for fold in sorted(model["folds"])], embedded(model, xs)
        codes = [encode(params, xs) for params in networks]
        own = np.mean(
            [_dense(params, "heads", code) for params, code in zip(networks, codes, strict=True)], 0
        )
        mixed = [_dense(params, "mixers", code) for params, code in zip(networks, codes, strict=True)]

        def joint(seen: np.ndarray) -> np.ndarray:
            shares = seen / np.sqrt(np.maximum(seen.sum(axis=1, keepdims=True), 1))
            outputs = [
                _dense(params, "joint", _hidden(params, np.einsum("bm,mbw->bw", shares, parts)))
                for params, parts in zip(networks, mixed, strict=True)
            ]
            return np.mean(outputs, axis=0) - model["base"]

        return own.swapaxes(0, 1) - model["base"], joint

    def widths(self, rows: int, modalities: int) -> tuple[int, int]:
        """Returns the width of each modality's code, and that of the joint head."""
        width = self.plus_width or int(np.clip(self._batch_size(rows), 64, 128))
        return max(min(width, 64), width // modalities), width

    def rates(self, rows: int) -> dict[str, float]:
        """Returns the optimiser's `learning_rate` and `weight_decay`."""
        usual = 0.01 * math.sqrt(min(self._batch_size(rows), 256) / 256)
        return {
            "learning_rate": usual if self.learning_rate is None else self.learning_rate,
            "weight_decay": 0.1 if self.weight_decay is None else self.weight_decay,
        }

    def dropout(self, rows: int, columns: int) -> float:
        """With many rows for each column, dropping an input only adds noise."""
        usual = float(np.clip(3 * (columns / rows) - 0.05, 0, 0.3))
        return usual if self.plus_dropout is None else self.plus_dropout

    def _dropout(self, train: Rows) -> float:
        return self.dropout(len(train.rows), sum(x.shape[1] for x in train.xs))

    def _batch_size(self, rows: int) -> int:
        """About a 32nd of the rows, as a power of two, so that data of like size shares a program."""
        return self.batch_size or int(np.clip(2 ** round(math.log2(rows / 32)), 32, 256))

    def _epochs(self, rows: int) -> int:
        return min(max(_PASSES * rows // (_EPOCH_STEPS * self._batch_size(rows)), _LEAST_EPOCHS), self.epochs)
