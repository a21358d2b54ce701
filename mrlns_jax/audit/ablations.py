"""How a trained model scores when its modalities are removed, shuffled or left alone."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.fitted import Fitted
from mrlns_jax.audit.stand_ins import StandIns
from mrlns_jax.audit.variants import donors
from mrlns_jax.experts.table import NoModalityWarning
from mrlns_jax.pns import pns_bounds
from mrlns_jax.training.predictor import block_size
from sweep_jax.blocks import by_blocks, take

COMPONENTS = ("invariant", "specific")
ABLATIONS = ("removed", "shuffled", "alone")

_QUANTILES = {"delta_min": 0, "delta_p05": 0.05, "delta_median": 0.5, "delta_p95": 0.95}
_FITTED_FOR_ABSENCE = ("mrlns_plus", "late")
_BLOCKS_AT_ONCE = 4


def ablations(fitted: Fitted, data: Dataset, rows: np.ndarray, score: Callable[..., float]) -> dict[str, Any]:
    """Returns the `score` of the outputs with `all` modalities and `none`, and each modality's figures.

    A shuffled modality is replaced by another row's. A removed one is absent if the method is fitted for
    that. Otherwise it is replaced by what the remaining ones predict of it, as learned on other rows.
    """
    model, weights, rng = fitted.model, fitted.model.exported(fitted.weights), np.random.default_rng(0)
    others, singles = donors(np.arange(len(rows)), rng), np.eye(len(data.inputs), dtype=bool)
    # A fine-tuned BERT runs once, and its outputs stand for the text.
    encoded = model.apply(lambda _, block: block, weights, data, rows) if model.problem.bert else None
    size, present = block_size(data.values), data.present[rows]

    def block(places: np.ndarray) -> Any:
        return take(encoded, places) if encoded else take(data.values, rows[places])

    def outputs(inputs: list[Any], has: np.ndarray) -> np.ndarray:
        places = np.arange(len(has))
        if encoded:
            return by_blocks(lambda own: model.predict(weights, take(inputs, own)), places, size)
        given = zip(data.inputs.items(), inputs, has.T, strict=True)
        changed = {name: each._replace(values=x, present=mask) for (name, each), x, mask in given}
        return model.outputs(weights, Dataset(changed), places)

    def variants(places: np.ndarray, stand_ins: StandIns | None) -> dict[str, Any]:
        own, other, has = block(places), block(others[places]), present[places]

        def only(kept: np.ndarray) -> np.ndarray:
            if stand_ins:
                return outputs(stand_ins.completed(own, kept), has | ~kept)
            return outputs(own, has & kept)

        def shuffled(single: np.ndarray) -> np.ndarray:
            inputs = [new if chosen else x for x, new, chosen in zip(own, other, single, strict=True)]
            return outputs(inputs, np.where(single, present[others[places]], has))

        found = {"all": outputs(own, has), "none": only(np.zeros(len(singles), bool))}
        each = map(only, ~singles), map(shuffled, singles), map(only, singles)
        return found | dict(zip(ABLATIONS, map(list, each), strict=True))

    order, parts = rng.permutation(len(rows)), []
    halves = np.array_split(order, 1 if model.name in _FITTED_FOR_ABSENCE else min(2, len(rows)))
    with warnings.catch_warnings(action="ignore", category=NoModalityWarning):
        for half, rest in zip(halves, halves[::-1], strict=True):
            stand_ins = None if model.name in _FITTED_FOR_ABSENCE else StandIns(block, rest)
            starts = range(_BLOCKS_AT_ONCE * size, len(half), _BLOCKS_AT_ONCE * size)
            parts += [variants(places, stand_ins) for places in np.split(half, starts)]
    scores = jax.tree.map(lambda *each: score(np.concatenate(each)[np.argsort(order)]), *parts)
    scores = {name: scores[name] for name in ("all", "none", *ABLATIONS)}
    return scores | _complement_figures(fitted, data, rows) if "complement" in fitted.weights[0] else scores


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
