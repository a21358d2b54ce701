"""Columns of paths to images."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from PIL import Image

from fit_jax.data import images
from fit_jax.data.cells.base import Column, distinct_texts, refuse_cells
from fit_jax.npz import DAMAGE

PATH = r"(?i).+\.(?:png|jpe?g|jfif|bmp|gif|tiff?|webp|p[bgp]m)"
SIDE = 64  # the longer side of an input that is one column of images
_THUMBNAIL_SIDE = 16
_SAMPLE = 200


def _opened(path: str) -> Image.Image | None:
    try:
        return images.opened(path, path)
    except (*DAMAGE, IndexError, Image.DecompressionBombError):
        return None


def usual_shape(cells: pd.Series, side: int) -> list[int]:
    """Returns the commonest size among some of the images, shrunk to `side`, and in colour if any is."""
    paths = distinct_texts(cells)[1]
    sample = filter(None, map(_opened, paths[:: len(paths) // _SAMPLE + 1]))
    return images.usual_shape(map(images.Form.of, sample), side)


def pixels(cells: pd.Series, shape: Sequence[int]) -> np.ndarray:
    """Returns the images' levels as they are stored, stretched to the shape. An empty cell gives NaN."""
    places, paths = distinct_texts(cells)
    values, unread = np.full((len(paths) + 1, *shape), np.nan, np.float32), np.zeros(len(paths) + 1, bool)
    losses, deep = defaultdict(list), 0
    for place, path in enumerate(paths):
        if (image := _opened(path)) is None:
            unread[place] = True
        else:
            values[place] = images.stretched(image, shape)
            losses[image.info["lost"]].append(path)
            deep += images.is_deep(image)
    cure = "Paths start from the working directory. If they are only names, leave the column out."
    refuse_cells(cells, unread[places], f"which cannot be read as an image. {cure}")
    images.warn_of_losses(losses, "Give them as an array to keep all.")
    if 0 < deep < len(paths):
        warnings.warn(
            f"In column {cells.name!r}, {len(paths) - deep:,} images have 8 bits and {deep:,} have more, so "
            "they differ in brightness. Save them all alike.",
            stacklevel=2,
        )
    return values[places]


@dataclass(frozen=True)
class Thumbnail(Column):
    """The pixels of an image beside other columns, at 16 a side. A column on its own is an `image` input.

    Attributes:
        shape: What each image is stretched to.
        mean: The mean value in training, which stands in for an empty cell.
        spread: The root of the pixels' summed variances, so that an image weighs as one number does.
    """

    shape: Sequence[int]
    mean: float
    spread: float

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        values = pixels(cells, shape := usual_shape(cells, _THUMBNAIL_SIDE))
        return cls(shape, float(values.mean()), float(np.sqrt(values.var(axis=0).sum())) or 1.0)

    def encode(self, cells: pd.Series) -> np.ndarray:
        return np.nan_to_num(pixels(cells, self.shape).reshape(len(cells), -1) - self.mean) / self.spread
