"""A user's images, from a folder or archive, as one array."""

import io
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath

import numpy as np
from PIL import Image, ImageOps

from experiments.harness.errors import UserError
from experiments.readers.paths import reading
from sweep_jax import memory

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Others, such as EPS, can start programs.
_DEEP = ("I", "I;16", "I;16B", "I;16L")
_SMALL_PIXELS = 2**22
_DECODING_BYTES = 12  # for each pixel, in three copies


def is_image(name: str) -> bool:
    return name.casefold().endswith(SUFFIXES)


def decoded(name: PurePath, contents: bytes) -> Image.Image:
    """Upright, with eight bits a channel."""
    with reading(name, "an image", IndexError), warnings.catch_warnings(action="ignore"):
        try:
            image: Image.Image = Image.open(io.BytesIO(contents), formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise UserError(f"{name} has over 178 million pixels. Scale it down.") from error
        except Image.UnidentifiedImageError as error:
            raise ValueError("its format is unknown") from error
        if (pixels := image.width * image.height) > _SMALL_PIXELS:
            memory.require(_DECODING_BYTES * pixels, f"{name}, of {pixels:,} pixels,", "Scale it down.")
        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise UserError(f"{name} holds floats, whose range is unknown. Put such images in an .npz file.")
    if image.mode in _DEEP:
        return Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    return image


def stacked(
    images: Callable[[], Iterable[Image.Image]], side: int, shape: Sequence[int] | None
) -> np.ndarray:
    """N×H×W or N×H×W×3 bytes, each image stretched to `shape`. What is transparent becomes white.

    By default it is the most common size, shrunk to a longer side of `side`, and RGB if any image is.
    """
    if shape is None:
        kinds = Counter((image.size, image.mode in ("1", "L", "LA")) for image in images())
        width, height = kinds.most_common(1)[0][0][0]
        factor = min(1, side / max(width, height))
        shape = [max(1, round(length * factor)) for length in (height, width)]
        shape += [] if all(grey for _, grey in kinds) else [3]
    mode, size = "RGB" if len(shape) == 3 else "L", (shape[1], shape[0])

    def pixels(image: Image.Image) -> np.ndarray:
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.asarray(image.convert(mode).resize(size))

    return np.stack([pixels(image) for image in images()])


def read_images(
    files: Sequence[tuple[PurePath, bytes]], side: int, shape: Sequence[int] | None
) -> np.ndarray:
    return stacked(lambda: (decoded(*file) for file in files), side, shape)
