"""The transformer of MulT (Tsai et al., 2019), which DMD also uses."""

import math
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fit_jax.nn.attention import attend, standardised
from fit_jax.nn.functions import drop
from fit_jax.nn.kernels import map_over
from fit_jax.nn.layers import Keys
from mrlns_jax.networks.layers import Linear
from sweep_jax.runs import Tree

_LAYERS = 4
# Rows and columns, in widths.
_MATRICES = dict.fromkeys(("query", "key", "value", "out"), (1, 1)) | {"up": (1, 4), "down": (4, 1)}


class Job(NamedTuple):
    """One transformer's B×T×w queries, the sequence that they attend to, and attention's dropout.

    `lengths` count the real steps of the queries and of the keys, each at least 1. They mask the padding.
    """

    x: Array
    source: Array | None
    rate: Any
    lengths: tuple[Array, Array] | None = None


def embedded(x: Array) -> Array:
    """Returns √w·x_t + [sin tω; cos tω] for t from 1. A frame whose first channel is 0 gets no position."""
    steps, width = x.shape[1:]
    angles = np.arange(1, steps + 1)[:, None] * 10_000 ** -np.linspace(0, 1, width // 2)
    positions = np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)
    return math.sqrt(width) * x + jnp.where(x[..., :1] == 0, 0, positions)


def _masks(job: Job) -> tuple[Any, Any, Any]:
    """Returns which keys each query sees, and which queries and keys are real if the job has lengths."""
    steps, sources = job.x.shape[1], (job.x if job.source is None else job.source).shape[1]
    queries, keys = np.arange(steps)[:, None], np.arange(sources)
    if job.lengths is None:
        return jnp.asarray(keys <= queries + abs(sources - steps)), None, None
    own, other = (lengths[:, None, None] for lengths in job.lengths)
    visible = (keys < other) & (keys <= queries + jnp.abs(other - own))
    return visible[:, None], queries < own, keys[:, None] < other


def _last(x: Array, lengths: Array | None, axis: int = 1) -> Array:
    """Keeps the last step along an axis, or with `lengths` each sequence's last real step."""
    if lengths is None:
        return jax.lax.index_in_dim(x, -1, axis % x.ndim)
    return jnp.take_along_axis(x, jnp.expand_dims(lengths - 1, range(1, x.ndim)), axis, mode="clip")


def transform(job: Job, weights: Tree, keys: Array | None, heads: int, embedding_dropout: float) -> Array:
    """Applies four pre-norm layers and a norm. Query i sees key j if j ≤ i + |Tk − Tq|.

    Padding counts as steps, unless the job has lengths. Without a source the sequence attends to itself, and
    the result is its last step alone, B×w.
    """
    streams = [job.x] if job.source is None else [job.x, job.source, job.source]
    x, *others = (
        drop(embedded(stream), embedding_dropout, None if keys is None else keys[_LAYERS + index])
        for index, stream in enumerate(streams)
    )
    others = [standardised(stream) for stream in others]
    (visible, real_queries, real_keys), lengths = _masks(job), job.lengths and job.lengths[0]

    def layer(x: Array, own: Tree, last_only: bool = False) -> tuple[Array, None]:
        (w, key), normed = own, standardised(x)
        queries, mask, real = normed, visible, real_queries
        if last_only:
            x, queries, mask, real = _last(x, lengths), _last(normed, lengths), _last(mask, lengths, -2), None
        scale, bias = w["norm"]
        query = w["query"](scale * queries + bias, real)
        sources = zip(("key", "value"), others or [normed] * 2, strict=True)
        known, value = (w[name](scale * stream + bias, real_keys) for name, stream in sources)
        x = x + w["out"](attend(query, known, value, heads, mask, job.rate, key), real)
        normed = w["second_norm"][0] * standardised(x) + w["second_norm"][1]
        return x + w["down"](nn.relu(w["up"](normed, real)), real), None

    # Computing a layer again for its gradient is faster on a CPU than storing its attention weights.
    recomputed = jax.checkpoint(layer, prevent_cse=False)
    layers = weights["layers"], None if keys is None else keys[:_LAYERS]
    if job.source is None and x.shape[1] > 1:
        x = jax.lax.scan(recomputed, x, jax.tree.map(lambda leaf: leaf[:-1], layers))[0]
        x = layer(x, jax.tree.map(lambda leaf: leaf[-1], layers), last_only=True)[0]
    else:
        x = jax.lax.scan(recomputed, x, layers)[0]
    return weights["norm"][0] * standardised(x[:, 0] if job.source is None else x) + weights["norm"][1]


class _Weights(nn.Module):
    """Holds the weights of `count` transformers, stacked."""

    @nn.compact
    def __call__(self, count: int, width: int) -> Tree:
        def norm(name: str, *shape: int) -> tuple[Array, Array]:
            scale = self.param(f"{name}_scale", nn.initializers.ones, (count, *shape), jnp.float32)
            return scale, self.param(f"{name}_bias", nn.initializers.zeros, (count, *shape), jnp.float32)

        layers: dict[str, Any] = {name: norm(name, _LAYERS, width) for name in ("norm", "second_norm")}
        for name, (rows, columns) in _MATRICES.items():
            # For Xavier's bound, the query, key and value count as one matrix.
            fans = width * (4 if name in ("query", "key", "value") else rows + columns)
            linear = Linear(columns * width, bound=math.sqrt(6 / fans), zero_bias=True, name=name)
            layers[name] = linear.weights(rows * width, stack=(count, _LAYERS))
        return {"layers": layers, "norm": norm("last_norm", width)}


def transformers(name: str, jobs: Sequence[Job], heads: int, embedding_dropout: float) -> list[Array]:
    """Runs a new transformer on each job. Those of one shape run together, and are compiled once."""
    weights, by_shape = _Weights(name=name)(len(jobs), jobs[0].x.shape[-1]), defaultdict(list)
    outputs: dict[int, Array] = {}
    for index, job in enumerate(jobs):
        by_shape[job.x.shape, getattr(job.source, "shape", None)].append(index)
    for members in by_shape.values():
        stacked = jax.tree.map(lambda *leaves: jnp.array(leaves), *(jobs[index] for index in members))
        own = weights if len(by_shape) == 1 else jax.tree.map(itemgetter(np.array(members)), weights)
        work = stacked, own, Keys()(len(members), _LAYERS + 3)
        results = map_over(lambda one: transform(*one, heads, embedding_dropout), work)  # type: ignore[call-arg]
        outputs |= dict(zip(members, results, strict=True))
    return [outputs[index] for index in range(len(jobs))]
