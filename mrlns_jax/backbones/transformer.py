"""DMD's transformer, which it takes from MulT (Tsai et al., 2019)."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mrlns_jax.attention import attend
from mrlns_jax.layers import Affine, Keys, Uniform, drop, standardised

Tree = Any

_LAYERS = 4
# Rows, columns and the sum of both for the Xavier bound, in widths. Query, key and value count as one matrix.
_MATRICES = dict.fromkeys(("query", "key", "value"), (1, 1, 4)) | {
    "out": (1, 1, 2),
    "up": (1, 4, 5),
    "down": (4, 1, 5),
}


class Job(NamedTuple):
    """One transformer's B×T×w queries, the sequence that they attend to, and attention's dropout."""

    x: Array
    source: Array | None
    rate: Any


def embedded(x: Array) -> Array:
    """√w·x_t + [sin tω; cos tω] for t from 1. A frame whose first channel is exactly 0 gets no position."""
    steps, width = x.shape[1:]
    angles = np.arange(1, steps + 1)[:, None] * 10_000 ** -np.linspace(0, 1, width // 2)
    positions = np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)
    return math.sqrt(width) * x + jnp.where(x[..., :1] == 0, 0, positions)


def transform(job: Job, weights: Tree, keys: Array | None, heads: int, embedding_dropout: float) -> Array:
    """Four pre-norm layers and a norm. Query i sees key j if j ≤ i + |Tk − Tq|, and padding is not masked.

    Without a source it attends to itself, and returns the last step alone, B×w.
    """
    streams = [job.x] if job.source is None else [job.x, job.source, job.source]
    x, *others = (
        drop(embedded(stream), embedding_dropout, None if keys is None else keys[_LAYERS + index])
        for index, stream in enumerate(streams)
    )
    others = [standardised(stream) for stream in others]
    steps, sources = x.shape[1], streams[-1].shape[1]
    visible = jnp.asarray(np.arange(sources) <= np.arange(steps)[:, None] + abs(sources - steps))

    def layer(x: Array, own: Tree, first: int = 0) -> tuple[Array, None]:
        """The outputs from step `first` on."""
        (w, key), normed = own, standardised(x)
        inputs = zip(("query", "key", "value"), (normed[:, first:], *(others or [normed] * 2)), strict=True)
        query, known, value = (w[name](w["norm"][0] * stream + w["norm"][1]) for name, stream in inputs)
        x = x[:, first:] + w["out"](attend(query, known, value, heads, visible[first:], job.rate, key))
        normed = w["second_norm"][0] * standardised(x) + w["second_norm"][1]
        return x + w["down"](nn.relu(w["up"](normed))), None

    # Computing a layer again for its gradient is faster on a CPU than storing its attention weights.
    again, layers = (
        jax.checkpoint(layer, prevent_cse=False),
        (weights["layers"], None if keys is None else keys[:_LAYERS]),
    )
    if job.source is None and steps > 1:
        x = jax.lax.scan(again, x, jax.tree.map(lambda leaf: leaf[:-1], layers))[0]
        x = layer(x, jax.tree.map(lambda leaf: leaf[-1], layers), steps - 1)[0]
    else:
        x = jax.lax.scan(again, x, layers)[0]
    return weights["norm"][0] * standardised(x[:, 0] if job.source is None else x) + weights["norm"][1]


class _Weights(nn.Module):
    """Of `count` transformers, stacked."""

    @nn.compact
    def __call__(self, count: int, width: int) -> Tree:
        def filled(name: str, value: float, *shape: int) -> Array:
            return self.param(name, nn.initializers.constant(value), (count, *shape), jnp.float32)

        def norm(name: str, *shape: int) -> tuple[Array, Array]:
            return filled(f"{name}_scale", 1, *shape), filled(f"{name}_bias", 0, *shape)

        layers: dict[str, Any] = {name: norm(name, _LAYERS, width) for name in ("norm", "second_norm")}
        for name, (rows, columns, fans) in _MATRICES.items():
            shape, bound = (count, _LAYERS, rows * width, columns * width), math.sqrt(6 / (fans * width))
            layers[name] = Affine(
                Uniform(name=name)(shape, bound), filled(f"{name}_bias", 0, _LAYERS, shape[-1])
            )
        return {"layers": layers, "norm": norm("last_norm", width)}


def transformers(jobs: Sequence[Job], heads: int, embedding_dropout: float) -> list[Array]:
    """A new transformer on each job. Those of one shape run in a loop, so that they are compiled once."""
    alike = defaultdict(list)
    outputs: dict[int, Array] = {}
    for index, job in enumerate(jobs):
        alike[job.x.shape, getattr(job.source, "shape", None)].append(index)
    for members in alike.values():
        stacked = jax.tree.map(lambda *leaves: jnp.array(leaves), *(jobs[index] for index in members))
        work = stacked, _Weights()(len(members), stacked.x.shape[-1]), Keys()(len(members), _LAYERS + 3)
        results = jax.lax.map(lambda one: transform(*one, heads, embedding_dropout), work)  # type: ignore[call-arg]
        outputs |= dict(zip(members, results, strict=True))
    return [outputs[index] for index in range(len(jobs))]
