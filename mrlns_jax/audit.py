"""Which modalities a trained model needs, and which would be enough for it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mrlns_jax.frames import Frames, Modality, pooled
from mrlns_jax.inference import Inference, block_size
from mrlns_jax.model import Weights, exported
from mrlns_jax.pns import pns_bounds
from sweep_jax.blocks import by_blocks

Tree = Any

COMPONENTS = ("invariant", "specific")


class Ablations(NamedTuple):
    """Outputs for N rows. The last three have an entry for each modality."""

    whole: np.ndarray
    nothing: np.ndarray
    removed: list[np.ndarray]
    shuffled: list[np.ndarray]
    alone: list[np.ndarray]


@jax.jit
def _means(inputs: list[Modality]) -> Tree:
    """Of each sample's real frames, and of its padding."""

    def padding(x: Frames) -> jax.Array:
        return pooled(Frames(x.values[:, ::-1], x.values.shape[1] - x.lengths))

    return [(pooled(x), padding(x) if isinstance(x, Frames) else x) for x in inputs]


def _overall_means(inference: Inference, weights: Weights, inputs: Tree, rows: np.ndarray) -> Tree:
    """Summed a block at a time, since a vector's own means are as large as the data."""
    size, sums = block_size(inputs), []
    for first in range(0, len(rows), size):
        own = rows[first : first + size]
        means = jax.device_get(_means(inference.encoded(weights, inputs, np.resize(own, size))))
        sums.append(jax.tree.map(lambda x, own=own: x[: len(own)].sum(axis=0, dtype=float), means))
        sums = [jax.tree.map(lambda *parts: sum(parts), *sums)]
    return jax.tree.map(lambda total: np.float32(total / len(rows)), sums[0])


@jax.jit
def _blank(inputs: list[Modality], means: Tree) -> list[Modality]:
    return [
        Frames(jnp.where(x.mask, real, padding), x.lengths)
        if isinstance(x, Frames)
        else 0 * x + real.reshape(x.shape[1:])
        for x, (real, padding) in zip(inputs, means, strict=True)
    ]


def ablations(inference: Inference, weights: Weights, inputs: Tree, rows: np.ndarray) -> Ablations:
    """A removed modality is replaced by its mean over these rows, and a shuffled one by another row's."""
    weights = jax.device_put(exported(weights))
    means = _overall_means(inference, weights, inputs, rows)
    order = np.random.default_rng(0).permutation(len(rows))
    donors = rows[np.roll(order, 1)[np.argsort(order)]]

    def variants(block: np.ndarray) -> Ablations:
        own, other = (inference.encoded(weights, inputs, chosen[block]) for chosen in (rows, donors))
        blank, count = _blank(own, means), len(own)

        def each(base: list[Modality], source: list[Modality]) -> list[Any]:
            return [inference.predict(weights, [*base[:m], source[m], *base[m + 1 :]]) for m in range(count)]

        whole, nothing = inference.predict(weights, own), inference.predict(weights, blank)
        return Ablations(whole, nothing, each(own, blank), each(own, other), each(blank, own))

    return by_blocks(variants, np.arange(len(rows)), block_size(inputs))


def complement_figures(
    inference: Inference, weights: Weights, inputs: Tree, rows: np.ndarray, labels: np.ndarray
) -> dict[str, np.ndarray]:
    """The PNS with its bounds, and quantiles of δ = ‖R − C‖₂. Each is `COMPONENTS` × modalities.

    The PNS is P(the head is right | R) − P(it is right | C), on the rows that have these `labels`.
    """
    *outputs, distances = inference.apply(inference.complements, weights, inputs, rows)
    right = [inference.model.target.right(each, labels[:, None, None]).mean(axis=0) for each in outputs]
    bounds = dict(zip(("pns", "pns_lower", "pns_upper"), map(np.asarray, pns_bounds(*right)), strict=True))
    quantiles = {"delta_min": 0, "delta_p05": 0.05, "delta_median": 0.5, "delta_p95": 0.95}
    return bounds | {name: np.quantile(distances, share, axis=0) for name, share in quantiles.items()}
