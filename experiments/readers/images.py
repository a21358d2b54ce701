"""A user's images, from a folder or archive, as one array."""

import functools
import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath

import numpy as np
from PIL import Image

from experiments.harness.errors import UserError
from experiments.readers.paths import reading
from experiments.readers.source import Layout, Wanted
from fit_jax.data.images import Form, formats, is_deep, opened, stretched, usual_shape, warn_of_losses


@functools.cache
def _suffixes() -> tuple[str, ...]:
    return (".mpo", *(suffix for suffix, name in Image.registered_extensions().items() if name in formats()))


def is_image(name: str) -> bool:
    return name.casefold().endswith(_suffixes())


def _opened(name: PurePath, contents: bytes) -> Image.Image:
    """Returns what `opened` does, with Pillow's errors in a user's words."""
    with reading(name, "an image", IndexError):
        try:
            image = opened(io.BytesIO(contents), name)
        except Image.DecompressionBombError as error:
            raise UserError(f"{name} has over 178 million pixels. Scale it down.") from error
        except Image.UnidentifiedImageError as error:
            raise ValueError("its format is unknown") from error
    if image.mode == "F":
        raise UserError(f"{name} holds floats, whose range is unknown. Put such images in an .npz file.")
    return image


def _eight_bits(image: Image.Image) -> Image.Image:
    if is_deep(image):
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
    shape = shape or usual_shape(map(Form.of, images()), side)
    return np.stack([_bytes(image, shape) for image in images()])


def _bytes(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    return stretched(_eight_bits(image), shape)


def _levels(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    """Returns the levels as they are stored, in floats. Eight bits are stretched to sixteen."""
    return stretched(image, shape) * np.float32(1 if is_deep(image) else 257)


def _fills_sixteen_bits(image: Image.Image) -> bool:
    """Returns whether the upper eight bits hold the picture. A few hot pixels do not count."""
    least, low, high, most = np.percentile(np.asarray(image), [0, 0.5, 99.5, 100])
    return bool(least >= 0 and most < 2**16 and high - low >= 2**15)


def _layout(files: Sequence[tuple[PurePath, bytes]], wanted: Wanted) -> Layout:
    """Returns the images' shape, and "levels" if bytes would lose most of their grey levels."""
    forms, filled = [], []
    for image in (_opened(*file) for file in files):
        forms.append(Form.of(image))
        filled += [_fills_sixteen_bits(image)] if is_deep(image) else []
    layout = {"image": usual_shape(forms, wanted.image_size)}
    if 2 * sum(filled) >= len(filled):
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
    warn_of_losses(losses, "Put them in an .npz to keep all.")
    return np.stack(pixels), layout


def looks_like_image(contents: bytes) -> bool:
    """Returns whether Pillow knows the format of a file that has no suffix."""
    try:
        with warnings.catch_warnings(action="ignore"):
            Image.open(io.BytesIO(contents), formats=formats())
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True
