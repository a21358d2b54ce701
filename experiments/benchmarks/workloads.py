"""What the benchmark trains: each experiment's model, on random data of the real shapes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

import mrlns_jax.config
import mrlns_jax.model
import nested_vae_jax.config
from mrlns_jax import Frames, synthetic_data
from mrlns_jax.target import Target
from nested_vae_jax.methods import MODELS
from nested_vae_jax.model import Problem
from sweep_jax import Method, Run

Tree = Any

_WORDS, _WIDTHS = 50, (768, 5, 20)  # CMU-MOSI, aligned, in MMSA's file


@dataclass(frozen=True)
class Workload:
    """`runs` seeds of `steps` steps an epoch. `batch` is the shape of a step's rows."""

    model: str
    build: Callable[[], Method]
    data: Tree
    batch: tuple[int, ...]
    steps: int
    runs: int
    peers: tuple[str, ...]
    epochs: int = 1
    padded: bool = False

    def rows(self, seed: int, epoch: int) -> np.ndarray:
        count = len(jax.tree.leaves(self.data)[0])
        return np.random.default_rng([seed, epoch]).integers(count, size=(self.steps, *self.batch))

    def seeds(self, count: int) -> list[Run]:
        return [Run(str(seed), seed, functools.partial(self.rows, seed)) for seed in range(count)]

    def first_batch(self) -> Tree:
        return jax.tree.map(lambda array: array[self.rows(0, 0)[0]], self.data)


def synthetic(method: str = "mrlns", rows: int = 15_000) -> Workload:
    drawn = synthetic_data(rows, 0.3, 0)
    model = mrlns_jax.model.Model(method, mrlns_jax.config.Config(), Target("binary"))
    data = {"inputs": drawn.modalities, "label": drawn.labels}
    return Workload(method, model.method, data, (128,), -(-rows // 128), 50, ("twin",))


def pairs(method: str, network: str, faces: bool = False) -> Workload:
    """Rotated digits, or 64×64 faces with the widths of their paper preset."""
    shape, steps, runs = ((64, 64, 3), 20, 5) if faces else ((28, 28), 79, 12)
    widths: dict[str, Any] = {"outer_latent": 256, "shared_latent": 50} if faces else {}
    config = nested_vae_jax.config.Config(network=network, **widths)  # type: ignore[arg-type]
    model = MODELS[method](config, Problem(shape, "bernoulli", 10, steps))
    x = np.random.default_rng(0).integers(256, size=(5000, *shape), dtype=np.uint8)
    peers = ("twin", "pythae") if method == "beta_vae" else ("twin",)
    return Workload(
        method, model.method, {"x": x, "group": np.zeros(len(x), np.int32)}, (2, 64), steps, runs, peers, 2
    )


def sentiment(method: str, steps: int, padded: bool = True) -> Workload:
    """Padded lengths are log-normal, with the mean and deviation of CMU-MOSI's counts of BERT tokens."""
    rng, clips = np.random.default_rng(0), 1284
    lengths = rng.lognormal(2.56, 0.5, clips).round().clip(3, _WORDS) if padded else np.full(clips, _WORDS)
    real = (np.arange(_WORDS) < lengths[:, None])[..., None]
    inputs = tuple(
        Frames(rng.standard_normal((clips, _WORDS, width), np.float32) * real, lengths.astype(np.int32))
        for width in _WIDTHS
    )
    config = mrlns_jax.config.Config(backbone="dmd")
    model = mrlns_jax.model.Model(method, config, Target("regression", span=6.0))
    data = {"inputs": inputs, "label": rng.uniform(-3, 3, clips).round().astype(np.float32)}
    return Workload(
        method, model.method, data, (model.recipe.batch_size,), steps, 2, ("MMSA",), padded=padded
    )


_BASELINE_STEPS = {"lmf": 21, "mfn": 11, "graph_mfn": 41, "tfn": 41}  # in an epoch of CMU-MOSI

WORKLOADS: dict[str, Callable[[], Workload]] = {
    "mrlns": synthetic,
    **{
        f"{method}_{network}": functools.partial(pairs, method, network)
        for network in ("mlp", "conv")
        for method in ("nested_vae", "beta_vae")
    },
    "faces": functools.partial(pairs, "nested_vae", "conv", faces=True),
    **{name: functools.partial(sentiment, name, steps) for name, steps in _BASELINE_STEPS.items()},
    **{
        f"{name}_unpadded": functools.partial(sentiment, name, steps, padded=False)
        for name, steps in _BASELINE_STEPS.items()
    },
}
