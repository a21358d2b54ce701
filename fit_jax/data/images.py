"""Decodes image files with Pillow, and brings the images to one shape."""

import functools
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, NamedTuple, Self

import numpy as np
from PIL import Image, ImageOps

from sweep_jax import memory

# EPS starts a program, and IPTC may hold it. Pillow knows the others but cannot decode them.
_UNREAD = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_SMALL_PIXELS = 2**22
_DECODING_BYTES = 12  # for each pixel, in three copies


@functools.cache
def formats() -> list[str]:
    """Returns Pillow's names of the formats that are safe to open."""
    Image.init()
    return [name for name in Image.ID if name not in _UNREAD]


def is_deep(image: Image.Image) -> bool:
    """Returns whether the image is grey, with more than eight bits a pixel."""
    return image.mode.startswith(("I", "F"))


def opened(file: str | IO[bytes], name: object) -> Image.Image:
    """Returns the first page, upright. Its `info` says under "lost" what else the file held.

    Pillow's errors pass through. `name` is what a message calls the file.
    """
    with warnings.catch_warnings(action="ignore"), Image.open(file, formats=formats()) as stored:
        if (pixels := stored.width * stored.height) > _SMALL_PIXELS:
            memory.require(_DECODING_BYTES * pixels, f"{name}, of {pixels:,} pixels,", "Scale it down.")
        lost = ""
        if getattr(stored, "is_animated", False) and stored.format != "MPO":  # A camera adds a preview.
            lost = "several pages or frames, and only the first is read"
        elif not is_deep(stored) and ";16" in str(getattr(stored, "tile", "")) and stored.format != "BMP":
            lost = "16 bits a colour, and only the upper 8 are read"
        image = ImageOps.exif_transpose(stored)
    image.info["lost"] = lost
    return image


def warn_of_losses(losses: Mapping[str, Sequence[object]], cure: str) -> None:
    """`losses` has the names of the files for each "lost" that `opened` gave."""
    for lost, names in losses.items():
        if lost:
            warnings.warn(f"{len(names):,} images, such as {names[0]}, have {lost}. {cure}", stacklevel=2)


class Form(NamedTuple):
    width: int
    height: int
    grey: bool

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        return cls(*image.size, is_deep(image) or image.mode in ("1", "L", "LA"))


def usual_shape(forms: Iterable[Form], side: int) -> list[int]:
    """Returns the commonest size, shrunk to a longer side of `side`, and in colour if any image is."""
    counts = Counter(forms) or Counter([Form(side, side, True)])
    width, height, _ = counts.most_common(1)[0][0]
    factor = min(1, side / max(width, height))
    shape = [max(1, round(length * factor)) for length in (height, width)]
    return shape if all(form.grey for form in counts) else [*shape, 3]


def stretched(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    """Returns bytes of the shape H×W or H×W×3, or floats for a deep image. Transparency becomes white."""
    size, colour = (shape[1], shape[0]), len(shape) == 3
    if is_deep(image):
        grey = np.asarray(Image.fromarray(np.asarray(image, np.float32)).resize(size))
        return np.dstack([grey] * 3) if colour else grey
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB" if colour else "L").resize(size))
