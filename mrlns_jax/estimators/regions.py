"""The intervals and the sets of a fitted model."""

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.fitted import Fitted
from mrlns_jax.plus.model import Plus
from sweep_jax.config import check_value


def regions(fitted: Fitted, data: Dataset, coverage: float) -> np.ndarray:
    """Returns N×K booleans for each row's set of classes, or its N×2 interval."""
    check_value("coverage", coverage, float, "(0, 1)")
    if not isinstance(fitted.model, Plus):
        raise ValueError(f"Intervals and sets need the method mrlns_plus, and this is {fitted.model.name}.")
    return fitted.model.regions(fitted.weights, data, np.arange(len(data)), coverage)
