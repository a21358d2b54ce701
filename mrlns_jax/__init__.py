"""MRLNS: keep the multimodal features that are necessary and sufficient for the label."""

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

__all__ = [
    "PNS",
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
    "prediction_loss",
    "sentiment_metrics",
    "specificity_constraint",
    "synthetic_data",
]
