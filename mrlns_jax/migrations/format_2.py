"""Converts a model file of format 2."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fit_jax.model import Tree, Weights

_FAMILIES = ("networks", "linear", "kernel", "trees")  # in the order of the fusion's weights


def _plus(params: Tree, encodings: Sequence[Mapping[str, Any]]) -> Tree:
    """Puts each family's fusion weights under its name."""
    families = [name for name in _FAMILIES if name in params["experts"]]
    named = dict(zip(families, params["fusion"]["experts"].swapaxes(0, 1), strict=True))
    return params | {"fusion": params["fusion"] | {"experts": named}}


def _linear(params: Tree, encodings: Sequence[Mapping[str, Any]]) -> Tree:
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
        each = {at: convert(own, saved["encodings"]) for at, own in params["targets"].items()}
        return saved, ({"targets": each}, state)
    return saved, (convert(params, saved["encodings"]), state)
