"""How a trained model scores when its modalities are removed, shuffled or left alone."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.fitted import Fitted
from fit_jax.frames import Frames, Modality, pooled
from fit_jax.model import Tree
from mrlns_jax.audit.variants import ABSENT, Variant, donors, outputs_of, unchanged
from mrlns_jax.controls.linear import Linear
from mrlns_jax.plus.prediction import NoModalityWarning
from mrlns_jax.pns import pns_bounds
from mrlns_jax.training.neural import Neural
from mrlns_jax.training.predictor import block_size
from sweep_jax.blocks import by_blocks, take
from sweep_jax.inference import compiled

COMPONENTS = ("invariant", "specific")
ABLATIONS = ("removed", "shuffled", "alone")

_QUANTILES = {"delta_min": 0, "delta_p05": 0.05, "delta_median": 0.5, "delta_p95": 0.95}


@compiled
def _means(inputs: list[Modality]) -> Tree:
    """Returns the mean of each sample's real frames, that of its padding, and its length."""

    def padding(x: Frames) -> jax.Array:
        return pooled(Frames(x.values[:, ::-1], x.values.shape[1] - x.lengths))

    return [(pooled(x), padding(x), x.lengths) if isinstance(x, Frames) else pooled(x) for x in inputs]


def _overall_means(block: Callable[[np.ndarray], list[Modality]], count: int, size: int) -> Tree:
    """Sums a block at a time, since a vector's own means are as large as the data."""
    sums = []
    for first in range(0, count, size):
        own = np.arange(first, min(first + size, count))
        means = jax.device_get(_means(block(np.resize(own, size))))
        sums.append(jax.tree.map(lambda x, own=own: x[: len(own)].sum(axis=0, dtype=float), means))
        sums = [jax.tree.map(lambda *parts: sum(parts), *sums)]
    return jax.tree.map(lambda total: np.float32(total / count), sums[0])


@compiled
def _blank(inputs: list[Modality], means: Tree) -> list[Modality]:
    """Replaces every sample by the mean. A sequence gets the mean length, as its own may tell the label."""

    def sequence(x: Frames, real: jax.Array, padding: jax.Array, length: jax.Array) -> Frames:
        x = x._replace(lengths=jnp.full_like(x.lengths, jnp.round(length)))
        return x._replace(values=jnp.where(x.mask, real, padding))

    return [
        sequence(x, *mean) if isinstance(x, Frames) else 0 * x + mean.reshape(x.shape[1:])
        for x, mean in zip(inputs, means, strict=True)
    ]


def ablations(fitted: Fitted, data: Dataset, rows: np.ndarray, score: Callable[..., float]) -> dict[str, Any]:
    """Returns the `score` of the outputs with `all` modalities and `none`, and each modality's figures.

    A shuffled modality is replaced by another row's. A removed one is absent, or for a network replaced by
    its mean over these rows.
    """
    others = donors(np.arange(len(rows)), np.random.default_rng(0))
    outputs = (_network_outputs if isinstance(fitted.model, Neural | Linear) else _outputs)(
        fitted, data, rows, others
    )
    scores = jax.tree.map(score, outputs)
    scores = {name: scores[name] for name in ("all", "none", *ABLATIONS)}
    return scores | _complement_figures(fitted, data, rows) if "complement" in fitted.weights[0] else scores


def _outputs(fitted: Fitted, data: Dataset, rows: np.ndarray, others: np.ndarray) -> dict[str, Any]:
    own, other, singles = (
        unchanged(data, rows),
        unchanged(data, rows[others]),
        np.eye(len(data.inputs), dtype=bool),
    )
    sources = {
        "all": own,
        "none": np.full_like(own, ABSENT),
        "removed": [np.where(single, ABSENT, own) for single in singles],
        "shuffled": [np.where(single, other, own) for single in singles],
        "alone": [np.where(single, own, ABSENT) for single in singles],
    }
    with warnings.catch_warnings(action="ignore", category=NoModalityWarning):
        return jax.tree.map(lambda each: outputs_of(fitted, data, Variant(each)), sources)


def _network_outputs(fitted: Fitted, data: Dataset, rows: np.ndarray, others: np.ndarray) -> dict[str, Any]:
    """`others` holds a place in `rows` for each row. A fine-tuned BERT runs once for all the variants."""
    model, weights = fitted.model, jax.device_put(fitted.model.exported(fitted.weights))
    encoded = model.apply(lambda _, block: block, weights, data, rows) if model.problem.bert else None

    def block(places: np.ndarray) -> list[Modality]:
        return take(encoded, places) if encoded else model.block(weights, data, rows[places])

    means = _overall_means(block, len(rows), block_size(data.values))

    def variants(places: np.ndarray) -> dict[str, Any]:
        own, other = block(places), block(others[places])
        blank = _blank(own, means)

        def each(base: list[Modality], source: list[Modality]) -> list[Any]:
            return [model.predict(weights, [*base[:m], x, *base[m + 1 :]]) for m, x in enumerate(source)]

        found = {"all": model.predict(weights, own), "none": model.predict(weights, blank)}
        return found | {"removed": each(own, blank), "shuffled": each(own, other), "alone": each(blank, own)}

    return by_blocks(variants, np.arange(len(rows)), block_size(data.values))


def _complement_figures(fitted: Fitted, data: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Returns PNS = P(a head is right | R) − P(it is right | C), its bounds, and quantiles of ‖R − C‖₂."""
    model, target = fitted.model, fitted.model.problem.target
    *outputs, distances = model.apply(model.inference.complements, fitted.weights, data, rows)
    labels = target.numbers(data.labels[rows])[:, None, None]
    bounds = pns_bounds(*(target.right(each, labels).mean(axis=0) for each in outputs))
    figures = dict(zip(("pns", "pns_lower", "pns_upper"), map(np.asarray, bounds), strict=True))
    figures |= {name: np.quantile(distances, share, axis=0) for name, share in _QUANTILES.items()}
    return {
        f"{name}_{code}": figures[name][index] for name in figures for index, code in enumerate(COMPONENTS)
    }
