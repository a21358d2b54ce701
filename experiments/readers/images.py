"""A user's images, from a folder or archive, as one array."""

import functools
import io
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath

import numpy as np
from PIL import Image, ImageOps

from experiments.harness.errors import UserError
from experiments.readers.paths import reading
from experiments.readers.source import Layout, Wanted
from sweep_jax import memory

COMMON = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
# EPS starts a program, and IPTC may hold it. Pillow knows the others but cannot decode them.
_UNREAD = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_DEEP = ("I", "I;16", "I;16B", "I;16L")
_SMALL_PIXELS = 2**22
_DECODING_BYTES = 12  # for each pixel, in three copies


@functools.cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _UNREAD]


@functools.cache
def _suffixes() -> tuple[str, ...]:
    return (".mpo", *(suffix for suffix, name in Image.registered_extensions().items() if name in _formats()))


def is_image(name: str) -> bool:
    return name.casefold().endswith(_suffixes())


def _opened(name: PurePath, contents: bytes) -> Image.Image:
    """Returns the first page, upright. Its `info` says under "lost" what else the file held."""
    with reading(name, "an image", IndexError), warnings.catch_warnings(action="ignore"):
        try:
            image: Image.Image = Image.open(io.BytesIO(contents), formats=_formats())
        except Image.DecompressionBombError as error:
            raise UserError(f"{name} has over 178 million pixels. Scale it down.") from error
        except Image.UnidentifiedImageError as error:
            raise ValueError("its format is unknown") from error
        if (pixels := image.width * image.height) > _SMALL_PIXELS:
            memory.require(_DECODING_BYTES * pixels, f"{name}, of {pixels:,} pixels,", "Scale it down.")
        lost = ""
        if getattr(image, "is_animated", False) and image.format != "MPO":  # A camera adds a preview.
            lost = "several pages or frames, and only the first is read"
        elif image.mode not in _DEEP and ";16" in str(getattr(image, "tile", "")) and image.format != "BMP":
            lost = "16 bits a colour, and only the upper 8 are read"
        image = ImageOps.exif_transpose(image)
        image.info["lost"] = lost
    if image.mode == "F":
        raise UserError(f"{name} holds floats, whose range is unknown. Put such images in an .npz file.")
    return image


def _eight_bits(image: Image.Image) -> Image.Image:
    if image.mode in _DEEP:
        return Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    return image


def decoded(name: PurePath, contents: bytes) -> Image.Image:
    """Returns an image upright, with eight bits a channel."""
    return _eight_bits(_opened(name, contents))


def stacked(
    images: Callable[[], Iterable[Image.Image]], side: int, shape: Sequence[int] | None
) -> np.ndarray:
    """N×H×W or N×H×W×3 bytes, each image stretched to `shape`. What is transparent becomes white.

    By default it is the most common size, shrunk to a longer side of `side`, and RGB if any image is.
    """
    shape = shape or _usual_shape([_form(image) for image in images()], side)
    return np.stack([_bytes(image, shape) for image in images()])


def _form(image: Image.Image) -> tuple[tuple[int, int], bool]:
    """Returns the size, and whether the image is grey."""
    return image.size, image.mode in ("1", "L", "LA", *_DEEP)


def _usual_shape(forms: Sequence[tuple[tuple[int, int], bool]], side: int) -> list[int]:
    width, height = Counter(forms).most_common(1)[0][0][0]
    factor = min(1, side / max(width, height))
    shape = [max(1, round(length * factor)) for length in (height, width)]
    return shape if all(grey for _, grey in forms) else [*shape, 3]


def _bytes(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    if (image := _eight_bits(image)).has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB" if len(shape) == 3 else "L").resize((shape[1], shape[0])))


def _levels(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    """Returns the levels as they are stored, in floats. Eight bits are stretched to sixteen."""
    if image.mode not in _DEEP:
        return _bytes(image, shape) * np.float32(257)
    grey = np.asarray(Image.fromarray(np.asarray(image, np.float32)).resize((shape[1], shape[0])))
    return np.dstack([grey] * 3) if len(shape) == 3 else grey


def _fills_sixteen_bits(image: Image.Image) -> bool:
    """Returns whether the upper eight bits hold the picture. A few hot pixels do not count."""
    least, low, high, most = np.percentile(np.asarray(image), [0, 0.5, 99.5, 100])
    return bool(least >= 0 and most < 2**16 and high - low >= 2**15)


def _layout(files: Sequence[tuple[PurePath, bytes]], wanted: Wanted) -> Layout:
    """Returns the images' shape, and "levels" if bytes would lose most of their grey levels."""
    forms, filled = [], []
    for image in (_opened(*file) for file in files):
        forms.append(_form(image))
        filled += [_fills_sixteen_bits(image)] if image.mode in _DEEP else []
    layout = {"image": _usual_shape(forms, wanted.image_size)}
    if 2 * sum(filled) >= len(filled) or wanted.first_reading:
        return layout
    if shallow := len(files) - len(filled):
        warnings.warn(
            f"{shallow:,} images have 8 bits, and {len(filled):,} use a part of 16, so they differ in "
            "brightness. Save them all alike.",
            stacklevel=1,
        )
    return layout | {"levels": True}


def read_images(
    files: Sequence[tuple[PurePath, bytes]], wanted: Wanted, known: Layout | None
) -> tuple[np.ndarray, Layout]:
    """Returns the images as `stacked` does, or as floats if they are `_levels`, and their layout."""
    layout = known if known and "image" in known else _layout(files, wanted)
    pixels, losses = [], defaultdict(list)
    for name, contents in files:
        image = _opened(name, contents)
        losses[image.info["lost"]].append(name)
        pixels.append((_levels if layout.get("levels") else _bytes)(image, layout["image"]))
    for lost, names in losses.items():
        if lost:
            message = (
                f"{len(names):,} images, such as {names[0]}, have {lost}. Put them in an .npz to keep all."
            )
            warnings.warn(message, stacklevel=1)
    return np.stack(pixels), layout


def looks_like_image(contents: bytes) -> bool:
    """Returns whether Pillow knows the format of a file that has no suffix."""
    try:
        with warnings.catch_warnings(action="ignore"):
            Image.open(io.BytesIO(contents), formats=_formats())
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True
