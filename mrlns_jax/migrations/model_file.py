"""Converts a model file of format 1."""

from collections.abc import Mapping
from typing import Any

from fit_jax.model import Weights
from mrlns_jax.migrations.weights import renamed

ON_A_BACKBONE = ("net", "aux", "pns", "mrlns")

_RECIPE: dict[str, Any] = {
    "batch_size": 64,
    "learning_rate": 1e-3,
    "patience": 15,
    "weight_decay": 0.0,
    "accumulate": 1,
}
_RECIPE |= dict.fromkeys(["clip", "clip_norm", "plateau"])
_CHANGES: dict[str, dict[str, Any]] = {
    "mlp": {},
    "dmd": {
        "batch_size": 16,
        "learning_rate": 1e-4,
        "patience": 10,
        "accumulate": 10,
        "clip": 0.6,
        "plateau": 6,
    },
    "misa": {"batch_size": 16, "learning_rate": 1e-4, "patience": 8, "accumulate": 2, "clip": 0.8},
    "tfn": {"batch_size": 32, "patience": 8},
    "lmf": {"patience": 8, "weight_decay": 0.005},
    "mfn": {"batch_size": 128, "learning_rate": 2e-3, "patience": 8},
    "graph_mfn": {"batch_size": 32, "learning_rate": 2e-3, "patience": 8, "weight_decay": 0.005},
    "mfm": {"patience": 8, "weight_decay": 0.001},
    "mctn": {"batch_size": 32, "learning_rate": 1e-4, "patience": 8, "clip_norm": 1.0},
    "raven": {"batch_size": 20, "patience": 8},
}


def recipe(method: str, backbone: str) -> dict[str, Any]:
    """Returns the recipe that a method had in format 1, which recorded none."""
    return {} if method == "linear" else _RECIPE | _CHANGES[backbone if method in ON_A_BACKBONE else method]


def encoding(scaling: Mapping[str, Any]) -> dict[str, Any]:
    kind = "sequence" if scaling["sequence"] else "vector"
    kept = {name: scaling[name] for name in ("name", "shape", "scale")}
    return {"kind": kind, "offset": scaling["mean"], **kept}


def migrated(saved: dict[str, Any], weights: Weights) -> tuple[dict[str, Any], Weights]:
    method, settings, notes = saved["method"], dict(saved["config"]), dict(saved["notes"])
    names, layouts = [scaling["name"] for scaling in saved["scalings"]], notes.pop("layouts", {})
    network = settings["backbone"] if method in ON_A_BACKBONE else method
    if saved["own_backbone"] and not {"shared", "private"} <= set(weights[0]["extractor"]):
        network = "own"  # It is not the user's encoders before our `mlp`, and format 1 gave it no settings.
        del settings["hidden"], settings["code_width"]
    steps = [scaling["shape"][0] if scaling["sequence"] else 1 for scaling in saved["scalings"]]
    description = {
        "method": method,
        "settings": settings,
        "recipe": recipe(method, settings["backbone"]),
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
