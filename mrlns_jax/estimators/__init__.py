"""MRLNS as scikit-learn estimators."""

from fit_jax.data.views import Views
from mrlns_jax.estimators.classifier import MRLNSClassifier
from mrlns_jax.estimators.regressor import MRLNSRegressor

__all__ = ["MRLNSClassifier", "MRLNSRegressor", "Views"]
