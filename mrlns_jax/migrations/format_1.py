"""Converts a model file of format 1."""

from collections.abc import Mapping
from typing import Any

from fit_jax.model import Weights
from mrlns_jax.migrations.weights import renamed

_ON_A_BACKBONE = ("net", "aux", "pns", "mrlns")


def encoding(scaling: Mapping[str, Any]) -> dict[str, Any]:
    kind = "sequence" if scaling["sequence"] else "vector"
    kept = {name: scaling[name] for name in ("name", "shape", "scale")}
    return {"kind": kind, "offset": scaling["mean"], **kept}


def migrated(saved: dict[str, Any], weights: Weights) -> tuple[dict[str, Any], Weights]:
    method, settings, notes = saved["method"], dict(saved["config"]), dict(saved["notes"])
    names, layouts = [scaling["name"] for scaling in saved["scalings"]], notes.pop("layouts", {})
    network = settings["backbone"] if method in _ON_A_BACKBONE else method
    if saved["own_backbone"] and not {"shared", "private"} <= set(weights[0]["extractor"]):
        network = "own"  # It is not the user's encoders before our `mlp`, and format 1 gave it no settings.
        del settings["hidden"], settings["code_width"]
    steps = [scaling["shape"][0] if scaling["sequence"] else 1 for scaling in saved["scalings"]]
    description = {
        "method": method,
        "settings": settings,
        "recipe": {},
        "problem": {
            "target": saved["target"],
            "modalities": names,
            "own": saved["own_backbone"],
            "bert": saved["bert"],
        },
        "encodings": [encoding(scaling) for scaling in saved["scalings"]],
        "layouts": {name: layouts.get(name, {}) for name in names},
        "notes": notes,
    }
    return description, weights if method == "linear" else renamed(*weights, network, steps)
