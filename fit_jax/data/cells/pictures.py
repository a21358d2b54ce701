"""Columns of paths to images."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fit_jax.data.cells.base import Column, refuse_cells, spelled

PATH = r"(?i).+\.(?:png|jpe?g|jfif|bmp|gif|tiff?|webp|p[bgp]m)"
SIDE = 64  # the longer side of an input that is one column of images
_THUMBNAIL_SIDE = 16
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Others, such as EPS, can start programs.
_SAMPLE = 200


def _opened(path: str) -> Any:
    """Returns an upright image in bytes of grey or colour, or in floats if it is deeper; or else None."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=_FORMATS) as file:
            if file.format == "TIFF" and getattr(file, "n_frames", 1) > 1:
                warnings.warn(f"{path} has several pages, and only the first is read.", stacklevel=2)
            image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(np.asarray(image, np.float32))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def usual_shape(cells: pd.Series, side: int) -> list[int]:
    """Returns the commonest size among some of the images, shrunk to `side`, and in colour if any is."""
    paths = spelled(cells)[1]
    kinds = Counter((x.size, x.mode) for x in map(_opened, paths[:: len(paths) // _SAMPLE + 1]) if x)
    width, height = kinds.most_common(1)[0][0][0] if kinds else (side, side)
    sides = [max(1, round(length * min(1, side / max(width, height)))) for length in (height, width)]
    return [*sides, 3] if any(mode == "RGB" for _, mode in kinds) else sides


def pixels(cells: pd.Series, shape: Sequence[int]) -> np.ndarray:
    """Returns the images, stretched to the shape. An empty cell gives NaN."""
    places, paths = spelled(cells)
    images, unread = np.full((len(paths) + 1, *shape), np.nan, np.float32), np.zeros(len(paths) + 1, bool)
    for place, image in enumerate(map(_opened, paths)):
        if image is None:
            unread[place] = True
        else:
            small = (image.convert("L") if image.mode == "RGB" and len(shape) == 2 else image).resize(
                shape[1::-1]
            )
            images[place] = np.atleast_3d(small) if len(shape) == 3 else small
    cure = "Paths start from the working directory. If they are only names, leave the column out."
    refuse_cells(cells, unread[places], f"which cannot be read as an image. {cure}")
    return images[places]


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
        images = pixels(cells, shape := usual_shape(cells, _THUMBNAIL_SIDE))
        return cls(shape, float(images.mean()), float(np.sqrt(images.var(axis=0).sum())) or 1.0)

    def encode(self, cells: pd.Series) -> np.ndarray:
        return np.nan_to_num(pixels(cells, self.shape).reshape(len(cells), -1) - self.mean) / self.spread
