"""Converts a model file of format 2."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fit_jax.model import Tree, Weights
from mrlns_jax.plus.conflict import UNBENT
from mrlns_jax.plus.labels import LabelScale

_FAMILIES = ("networks", "linear", "kernel", "trees")  # in the order of the fusion's weights
_MARGIN = 0.05  # of a column's range


def _seen_values(experts: Tree, m: int, width: int) -> np.ndarray:
    """Returns each column's lowest and highest softened value among the landmarks and the trees' cuts."""
    ends = np.repeat([[np.inf], [-np.inf]], width, axis=1)
    if "kernel" in experts:
        rows = experts["kernel"]["landmarks"][str(m)]["rows"]
        ends = np.array([rows.min(axis=0), rows.max(axis=0)], float)
    if "trees" in experts:
        forest = experts["trees"][str(m)]
        splits = (forest["column"] >= 0) & np.isfinite(forest["cut"])
        np.minimum.at(ends[0], forest["column"][splits], forest["cut"][splits])
        np.maximum.at(ends[1], forest["column"][splits], forest["cut"][splits])
    return ends


def _limits(params: Tree) -> Tree:
    """Returns the training range of each column, as far as the experts tell it, with a margin.

    Within the margin, the model predicts as it always did. Beyond it, it used to give wrong answers.
    """
    widths = [len(params["columns"][m]["kept"]) for m in sorted(params["columns"], key=int)]
    limits = {}
    for m, width in enumerate(widths):
        ends, own = _seen_values(params["experts"], m, width), params["experts"]["softening"][str(m)]
        known = ends[0] < ends[1]
        ends, bent = np.where(known, ends, 0), ~own["proportional"] if "gain" in own else slice(None)
        ends[:, bent] = own["median"] + own["knee"] * np.sinh(
            ends[:, bent] / own.get("gain", 1) * own["scale"] + own["mean"]
        )
        margin = np.outer([-_MARGIN, _MARGIN], ends[1] - ends[0])
        limits[str(m)] = np.where(known, ends + margin, [[-np.inf], [np.inf]]).astype(np.float32)
    return limits


def _plus(params: Tree, target: Mapping[str, Any], encodings: Sequence[Mapping[str, Any]]) -> Tree:
    """Puts each family's fusion weights under its name, and adds the neutral values of what is new."""
    families = [name for name in _FAMILIES if name in params["experts"]]
    named = dict(zip(families, params["fusion"]["experts"].swapaxes(0, 1), strict=True))
    experts, count = params["experts"] | {"limits": _limits(params)}, len(params["columns"])
    if target["task"] == "regression":
        mean, scale = target["mean"], target["scale"]
        experts["labels"] = LabelScale(1, -np.inf, np.inf, mean, scale, mean, scale).stored()
    return {name: tree for name, tree in params.items() if name != "reach"} | {
        "experts": experts,
        "fusion": params["fusion"] | {"experts": named},
        "real_patterns": np.zeros((0, count), bool),
        "absence": np.zeros((count + 1, len(params["prior"]))),
        "evidence": {"slope": np.ones(count), "usual": np.zeros(count), "bend": np.asarray(UNBENT)},
    }


def _linear(params: Tree, target: Mapping[str, Any], encodings: Sequence[Mapping[str, Any]]) -> Tree:
    """Gives the slopes, which read the encoded values as they are, columns that neither scale nor clip."""
    shapes = (each["shape"][each["kind"] == "sequence" :] for each in encodings)
    columns = {
        str(m): {"kept": np.arange(n), "mean": np.zeros(n), "scale": np.ones(n), "gain": np.array(np.inf)}
        for m, n in enumerate(map(math.prod, shapes))
    }
    return {"columns": columns, "predictor": params["predictor"]}


def migrated(saved: dict[str, Any], weights: Weights) -> tuple[dict[str, Any], Weights]:
    (params, state), convert = weights, {"mrlns_plus": _plus, "linear": _linear}.get(saved["method"])
    if convert is None:
        return saved, weights
    if "targets" in params:
        each = {
            at: convert(own, saved["notes"]["targets"][int(at)]["target"], saved["encodings"])
            for at, own in params["targets"].items()
        }
        return saved, ({"targets": each}, state)
    return saved, (convert(params, saved["problem"]["target"], saved["encodings"]), state)
