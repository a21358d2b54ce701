"""What the benchmark trains: each experiment's model, on random data of the real shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from mrlns_jax import Frames, synthetic_data
from mrlns_jax.methods import network as mrlns_network
from mrlns_jax.target import Target
from nested_vae_jax.methods import FAMILY
from nested_vae_jax.models.coder import PairProblem
from sweep_jax import Method, Run
from sweep_jax.runs import Tree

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
    padded: bool = False
    epochs: int = 1

    def rows(self, seed: int, epoch: int) -> np.ndarray:
        count = len(jax.tree.leaves(self.data)[0])
        return np.random.default_rng([seed, epoch]).integers(count, size=(self.steps, *self.batch))

    def seeds(self, count: int) -> list[Run]:
        return [Run(str(seed), seed, partial(self.rows, seed)) for seed in range(count)]

    def first_batch(self) -> Tree:
        return jax.tree.map(lambda array: array[self.rows(0, 0)[0]], self.data)


def synthetic() -> Workload:
    drawn, model = synthetic_data(15_000, 0.3, 0), mrlns_network("mrlns", {}, Target("binary"))
    data = {"inputs": drawn.modalities, "label": drawn.labels}
    steps = -(-len(drawn.labels) // 128)
    return Workload("mrlns", model.method, data, (128,), steps, 50, ("port",), epochs=4)


def pairs(method: str, network: str, faces: bool = False) -> Workload:
    """Uses the shapes of the rotated digits, or of 64×64 faces with the widths of their paper preset."""
    shape, steps, runs = ((64, 64, 3), 20, 5) if faces else ((28, 28), 79, 12)
    widths: dict[str, Any] = {"outer_latent": 256, "shared_latent": 50} if faces else {}
    config = {"network": network, "epochs": 1, **widths}
    model = FAMILY.create(method, config, PairProblem(shape, "bernoulli", 10, 64 * steps))
    x = np.random.default_rng(0).integers(256, size=(5000, *shape), dtype=np.uint8)
    peers = ("port", "pythae") if method == "beta_vae" else ("port",)
    data = {"x": x, "group": np.zeros(len(x), np.int32)}
    return Workload(method, model.method, data, (2, 64), steps, runs, peers, epochs=2)


def sentiment(method: str, steps: int, padded: bool = True) -> Workload:
    """Padded lengths are log-normal, with the mean and deviation of CMU-MOSI's counts of BERT tokens."""
    rng, clips = np.random.default_rng(0), 1284
    lengths = rng.lognormal(2.56, 0.5, clips).round().clip(3, _WORDS) if padded else np.full(clips, _WORDS)
    real = (np.arange(_WORDS) < lengths[:, None])[..., None]
    inputs = tuple(
        Frames(rng.standard_normal((clips, _WORDS, width), np.float32) * real, lengths.astype(np.int32))
        for width in _WIDTHS
    )
    model = mrlns_network(method, {"backbone": "dmd"}, Target("regression", span=6.0))
    data = {"inputs": inputs, "label": rng.uniform(-3, 3, clips).round().astype(np.float32)}
    return Workload(method, model.method, data, (model.recipe.batch_size,), steps, 2, ("MMSA",), padded)


_STEPS = {"lmf": 21, "mfn": 11, "graph_mfn": 41, "tfn": 41}  # in an epoch of CMU-MOSI

WORKLOADS: dict[str, Callable[[], Workload]] = {
    "mrlns": synthetic,
    "nested_vae_mlp": partial(pairs, "nested_vae", "mlp"),
    "beta_vae_mlp": partial(pairs, "beta_vae", "mlp"),
    "nested_vae_conv": partial(pairs, "nested_vae", "conv"),
    "beta_vae_conv": partial(pairs, "beta_vae", "conv"),
    "faces": partial(pairs, "nested_vae", "conv", faces=True),
    **{name: partial(sentiment, name, steps) for name, steps in _STEPS.items()},
    **{f"{name}_unpadded": partial(sentiment, name, steps, padded=False) for name, steps in _STEPS.items()},
}
