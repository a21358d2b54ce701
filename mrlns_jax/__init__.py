"""MRLNS: keep the multimodal features that are necessary and sufficient for the label."""

from fit_jax.frames import Frames, pooled
from fit_jax.lazy import lazy_attributes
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
from mrlns_jax.plus.losses import MRLNSPlusLoss, mrlns_plus_loss
from mrlns_jax.pns import PNS, estimate_pns, pns_bounds
from mrlns_jax.synthetic import SyntheticData, synthetic_data

# These need Flax, scikit-learn or Matplotlib, so they load on first use.
_LAZY = dict.fromkeys(["Backbone", "Codes", "Prediction"], "backbones.base") | {
    "MRLNSClassifier": "estimators",
    "MRLNSRegressor": "estimators",
    "MRLNSObjective": "objectives",
    "Recipe": "training.recipe",
    "Views": "estimators",
    "audit_features": "audit.features",
    "audit_modalities": "audit.modalities",
    "choose_modalities": "audit.choice",
    "mrlns_objective": "objectives",
    "mrlns_plus_objective": "objectives",
    "plot_audit": "plots.audit",
    "plot_choice": "plots.choice",
    "plot_comparison": "plots.comparison",
    "plot_predictions": "plots.predictions",
}

__all__ = [
    "PNS",
    "Frames",
    "MRLNSLoss",
    "MRLNSPlusLoss",
    "SyntheticData",
    "counterfactual_loss",
    "distance_correlation",
    "estimate_pns",
    "inverse_error_loss",
    "margin_error_loss",
    "monotonicity_constraint",
    "mrlns_loss",
    "mrlns_plus_loss",
    "pns_bounds",
    "pooled",
    "prediction_loss",
    "sentiment_metrics",
    "specificity_constraint",
    "synthetic_data",
]
__all__ += _LAZY
__getattr__ = lazy_attributes(__name__, _LAZY)


def __dir__() -> list[str]:
    return sorted(__all__)
