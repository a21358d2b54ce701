"""Decodes image files with Pillow, and brings the images to one shape."""

import functools
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageOps

from fit_jax.data.media import not_a_file, open_file
from fit_jax.npz import DAMAGE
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


@functools.cache
def _suffixes() -> tuple[str, ...]:
    return (".mpo", *(suffix for suffix, name in Image.registered_extensions().items() if name in formats()))


def is_image(name: str) -> bool:
    return name.casefold().endswith(_suffixes())


def is_deep(image: Image.Image) -> bool:
    """Returns whether the image is grey, with more than eight bits a pixel."""
    return image.mode.startswith(("I", "F"))


def opened(path: object) -> Image.Image:
    """Returns an image upright. Raises `ValueError` with the file's name if it cannot be read whole."""
    try:
        # Given a name, Pillow would map a TIFF into memory, and scramble one that has an orientation.
        with warnings.catch_warnings(action="ignore"), open_file(path) as file:
            stored = Image.open(file, formats=formats())  # type: ignore[arg-type]
            if (pixels := stored.width * stored.height) > _SMALL_PIXELS:
                memory.require(_DECODING_BYTES * pixels, f"{path}, of {pixels:,} pixels,", "Scale it down.")
            # A camera adds a preview to its MPO files.
            if not getattr(stored, "is_animated", False) or stored.format == "MPO":
                return ImageOps.exif_transpose(stored)
    except Image.DecompressionBombError as error:
        raise ValueError(f"{path} has over 178 million pixels. Scale it down.") from error
    except FileNotFoundError as error:
        raise not_a_file(path) from error
    except (*DAMAGE, IndexError) as error:
        raise ValueError(f"Cannot read {path} as an image. Check that the file is whole.") from error
    raise ValueError(f"{path} has several pages or frames. Save one in each file, or give them as an array.")


def usual_shape(images: Iterable[Image.Image], side: int) -> list[int]:
    """Returns the commonest size, shrunk to a longer side of `side`, and in colour if any image is."""
    forms = Counter((*image.size, is_deep(image) or image.mode in ("1", "L", "LA")) for image in images)
    width, height, _ = max(forms, key=forms.__getitem__, default=(side, side, True))
    factor = min(1, side / max(width, height))
    shape = [max(1, round(length * factor)) for length in (height, width)]
    return shape if all(grey for *_, grey in forms) else [*shape, 3]


def eight_bits(image: Image.Image) -> Image.Image:
    if is_deep(image):
        return Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    return image


def on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def stretched(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    """Returns bytes of the shape H×W or H×W×3, or floats for a deep image. Transparency becomes white."""
    size, colour = (shape[1], shape[0]), len(shape) == 3
    if is_deep(image):
        grey = np.asarray(Image.fromarray(np.asarray(image, np.float32)).resize(size))
        return np.dstack([grey] * 3) if colour else grey
    return np.asarray(on_white(image).convert("RGB" if colour else "L").resize(size))
