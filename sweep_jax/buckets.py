"""Rounds sizes up to a few values, so that data of similar sizes shares its compiled programs."""

import numpy as np


def bucket(count: int, least: int = 1) -> int:
    """Returns the smallest power of two that is at least `count`, or `least` if that is larger."""
    return max(least, 1 << (int(count) - 1).bit_length())


def padded(array: np.ndarray, length: int) -> np.ndarray:
    """Appends rows of zeros up to `length`."""
    whole = np.zeros((length, *array.shape[1:]), array.dtype)
    whole[: len(array)] = array
    return whole
