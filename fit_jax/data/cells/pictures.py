"""Columns of paths to images."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Self

import numpy as np
import pandas as pd
from PIL import Image

from fit_jax.data import images
from fit_jax.data.cells.base import Column
from fit_jax.data.cells.paths import filled
from fit_jax.data.media import in_row

SIDE = 64  # the longer side of an input that is one column of images
_THUMBNAIL_SIDE = 16
_SAMPLE = 200
_DARK = 2**14  # A file of sixteen bits that stays below this uses only a part of them.


def _opened(row: object, path: object) -> Image.Image:
    with in_row(row):
        return images.opened(path)


def usual_form(cells: pd.Series, side: int) -> tuple[list[int], int]:
    """Returns the `usual_shape` of some of the images, and 16 if any is deep or else 8."""
    sample = cells[filled(cells)].iloc[:: len(cells) // _SAMPLE + 1]
    deep = set()
    opened = (deep.add(images.is_deep(image)) or image for image in starmap(_opened, sample.items()))  # type: ignore[func-returns-value]
    return images.usual_shape(opened, side), 16 if True in deep else 8


def pixels(cells: pd.Series, shape: Sequence[int], bits: int) -> np.ndarray:
    """Returns the images, stretched to the shape and on the scale of 8 or 16 `bits`, or as stored with 0.

    An empty cell gives NaN.
    """
    known, brightest, shallow = filled(cells), {}, bits == 8
    values = np.zeros((len(cells), *shape), np.uint8 if bits == 8 and known.all() else np.float32)
    for row, (name, path) in zip(np.flatnonzero(known), cells[known].items(), strict=True):
        if images.is_deep(image := _opened(name, path)):
            brightest[path] = np.percentile(np.asarray(image), 99.5)  # A few hot pixels do not count.
            values[row] = images.stretched(images.eight_bits(image) if bits == 8 else image, shape)
        else:
            values[row], shallow = images.stretched(image, shape) * np.float32(257 if bits == 16 else 1), True
    if bits and shallow and max(brightest.values(), default=_DARK) < _DARK:
        raise ValueError(
            f"Images such as {next(iter(brightest))} use only a part of 16 bits, and others have 8 bits, so "
            "their brightness cannot be compared. Save them all alike."
        )
    if not known.all():
        values[~known] = np.nan
    return values


@dataclass(frozen=True)
class Thumbnail(Column):
    """The pixels of an image beside other columns, at 16 a side. A column on its own is an `image` input.

    Attributes:
        shape: What each image is stretched to.
        mean: The mean value in training, which stands in for an empty cell.
        spread: The root of the pixels' summed variances, so that an image weighs as one number does.
        bits: The scale on which `pixels` reads the files.
    """

    shape: Sequence[int]
    mean: float
    spread: float
    bits: int = 0

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        shape, bits = usual_form(cells, _THUMBNAIL_SIDE)
        values = pixels(cells, shape, bits).astype(np.float32)
        return cls(shape, float(values.mean()), float(np.sqrt(values.var(axis=0).sum())) or 1.0, bits)

    def encode(self, cells: pd.Series) -> np.ndarray:
        values = pixels(cells, self.shape, self.bits).reshape(len(cells), -1).astype(np.float32)
        return np.nan_to_num(values - self.mean) / self.spread
