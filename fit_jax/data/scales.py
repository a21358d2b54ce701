"""The scales on which the models read encoded values."""

import numpy as np


def unit_range(x: np.ndarray) -> np.ndarray:
    """Bytes stand for [0, 1], so that a model takes them and floats alike."""
    return x / np.float32(255) if x.dtype == np.uint8 else x


def balanced(deviations: np.ndarray, proportional: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the divisors that give the columns a mean variance of 1, and a standardised one's new spread.

    The `proportional` columns keep their sizes beside each other and beside a standardised column. Rare words
    would otherwise weigh as much as common ones.
    """
    scales = np.where(proportional, 1, deviations)
    gain = float(np.mean(np.square(deviations / scales)) ** -0.5)
    return scales / gain, gain
