"""Converts model files of formats 1 and 2."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fit_jax.model import Weights
from nested_vae_jax.migrations.weights import renamed


def encoding(name: str, scaling: Mapping[str, Any]) -> dict[str, Any]:
    """Converts a scaling. In format 1, every input with several axes is an image."""
    return {"kind": "image" if len(scaling["shape"]) > 1 else "vector", "name": name, **scaling}


def migrated(saved: dict[str, Any], weights: Weights) -> tuple[dict[str, Any], Weights]:
    notes, shape = dict(saved["notes"]), saved["scaling"]["shape"]
    name, layout = notes.pop("inputs", "X"), notes.pop("layout", {})
    problem = {"shape": shape, "likelihood": "bernoulli" if len(shape) > 1 else "gaussian"}
    # The number of pairs matters only in training, which a model file does not resume.
    problem |= {"groups": saved["groups"], "pairs": 1}
    description = {
        "method": saved["method"],
        "settings": saved["config"],
        "recipe": {},
        "problem": problem | dict(zip(("network", "decoder"), saved["own_networks"], strict=True)),
        "encodings": [encoding(name, saved["scaling"])],
        "layouts": {name: layout},
        "notes": notes,
    }
    return description, weights if saved["method"] == "pca" else renamed(*weights)


def from_format_2(saved: dict[str, Any], weights: Weights) -> tuple[dict[str, Any], Weights]:
    """Gives the weights of `pca` the form of all other principal components."""
    if saved["method"] == "pca":
        mean, components = weights[0]["mean"], weights[0]["components"]
        weights = {"mean": mean, "axes": components.T, "clip": np.array(np.inf)}, {}
    return saved, weights
