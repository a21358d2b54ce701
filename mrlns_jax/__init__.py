"""MRLNS: keep the multimodal features that are necessary and sufficient for the label."""

import importlib
from typing import Any

from mrlns_jax.frames import Frames, pooled
from mrlns_jax.losses import (
    MRLNSLoss,
    counterfactual_loss,
    inverse_error_loss,
    margin_error_loss,
    monotonicity_constraint,
    mrlns_loss,
    prediction_loss,
    specificity_constraint,
)
from mrlns_jax.metrics import distance_correlation, sentiment_metrics
from mrlns_jax.pns import PNS, estimate_pns, pns_bounds
from mrlns_jax.synthetic import SyntheticData, synthetic_data

# These need Flax or scikit-learn, so they load on first use.
_LAZY = dict.fromkeys(["Backbone", "Codes", "Prediction"], "backbones.base") | {
    "MRLNSClassifier": "estimators",
    "MRLNSRegressor": "estimators",
    "Recipe": "recipe",
}

__all__ = [
    "PNS",
    "Frames",
    "MRLNSLoss",
    "SyntheticData",
    "counterfactual_loss",
    "distance_correlation",
    "estimate_pns",
    "inverse_error_loss",
    "margin_error_loss",
    "monotonicity_constraint",
    "mrlns_loss",
    "pns_bounds",
    "pooled",
    "prediction_loss",
    "sentiment_metrics",
    "specificity_constraint",
    "synthetic_data",
]
__all__ += _LAZY


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
