"""Grey or colour images of one size, as an array or as one column of paths."""

import functools
import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fit_jax.data.cells.paths import filled
from fit_jax.data.cells.pictures import SIDE, pixels, usual_form
from fit_jax.data.kinds.base import Encoding
from fit_jax.data.scales import unit_range
from sweep_jax.blocks import blocks, mapped

_FENCE = 10.0  # A pixel is extreme this many usual ranges outside the usual range.
_STUCK = 2  # So many pixels may be extreme in every image.


def _shape(x: np.ndarray) -> tuple[int, ...]:
    """Returns one image's shape, without the axis of a single channel."""
    shape = np.shape(x)[1:]
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"The images have shape {shape}. Give H×W, H×W×1 or H×W×3.")
    return shape[:2] if shape[2:] == (1,) else shape


def _paths(name: str, table: pd.DataFrame) -> pd.Series:
    if (count := table.shape[1]) != 1:
        raise ValueError(f"'{name}' has {count} columns. Give images as an array, or one column of paths.")
    return table.iloc[:, 0]


class _PixelStatistics(NamedTuple):
    """The images that are not missing.

    Each has its row, its mean without its most extreme pixels, and its few least and greatest values.
    """

    rows: np.ndarray
    means: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    whole: bool

    @classmethod
    def of(cls, images: np.ndarray, rows: np.ndarray) -> Self | None:
        parts, whole = [], True
        for block in blocks(images, rows) if len(rows) else ():
            ordered = np.sort(block.reshape(len(block), -1), kind="stable" if block.itemsize < 4 else None)
            inner = ordered[:, _STUCK:-_STUCK] if ordered.shape[1] > 4 * _STUCK else ordered
            ends = [side[:, : _STUCK + 1].astype(float) for side in (ordered, ordered[:, ::-1])]
            parts.append([inner.mean(axis=1, dtype=float), *ends])
            whole = whole and (block.dtype.kind != "f" or not np.any(np.floor(block) < block))
        if not parts or not (known := ~np.isnan(np.concatenate([part[0] for part in parts]))).any():
            return None
        means, lows, highs = (np.concatenate(arrays)[known] for arrays in zip(*parts, strict=True))
        return cls(rows[known], means, lows, highs, whole)

    def fences(self) -> tuple[float, float]:
        """The usual range holds nine images in ten, but for their most extreme pixels."""
        low = np.quantile(self.lows[:, -1], 0.1, method="higher")
        high = np.quantile(self.highs[:, -1], 0.9, method="lower")
        margin = _FENCE * (high - low) if high > low else np.inf
        return low - margin, high + margin


@dataclass(frozen=True)
class Image(Encoding):
    """Brings the values from their range in training to [0, 1]. A missing image, all NaN, becomes black.

    Attributes:
        pixels: What training had: `bytes`, other `whole` numbers, or `fractions`. It tells how to read the
            same pixels in another type. An encoding from before it existed divides only bytes by 255.
        bits: The scale on which files are read, if training had files.
    """

    pixels: str = ""
    bits: int = 0

    @classmethod
    def fit(cls, name: str, values: Any, train: np.ndarray, side: int = SIDE) -> Self:
        """Files are shrunk to a longer side of `side`."""
        if isinstance(values, pd.DataFrame):
            paths = _paths(name, values).iloc[train]
            form, bits = usual_form(paths := paths[filled(paths)], side)
            return replace(cls.fit(name, pixels(paths, form, bits), np.arange(len(paths))), bits=bits)
        shape, statistics = _shape(values), _PixelStatistics.of(values, train)
        if statistics is None:
            return cls(name, shape, unseen=True)
        low, high, (least, most) = statistics.lows.min(), statistics.highs.max(), statistics.fences()
        if (extreme := (statistics.lows[:, 0] < least) | (statistics.highs[:, 0] > most)).any():
            example = high if high > most else low
            usual = [
                block[(block >= least) & (block <= most)] for block in (statistics.lows, statistics.highs)
            ]
            low, high = usual[0].min(), usual[1].max()
            warnings.warn(
                f"'{name}' has extreme pixels, such as {example:g}, in {extreme.sum():,} of its images, "
                f"first in row {statistics.rows[extreme.argmax()]} (from 0). They are clipped.",
                stacklevel=2,
            )
        if values.dtype == np.uint8:
            low, high = unit_range(np.array([low, high], np.uint8))
        had = "bytes" if values.dtype == np.uint8 else "whole" if statistics.whole else "fractions"
        return cls(name, shape, float(low), float(high) - float(low) or 1.0, pixels=had)

    def apply(self, values: Any) -> Any:
        values = self._pixels(values)
        if (shape := _shape(values)) != tuple(self.shape):
            raise ValueError(f"The images have shape {shape}, but the model was trained on {(*self.shape,)}.")
        if self.unseen or (statistics := _PixelStatistics.of(values, np.arange(len(values)))) is None:
            return mapped(lambda block: np.zeros((len(block), *self.shape), np.float32), values)
        divisor = self._divisor(values, statistics)
        low, high = statistics.lows.min() / divisor, statistics.highs.max() / divisor
        means = (statistics.means / divisor - self.offset) / self.scale
        # The median passes a few images with extreme pixels.
        near = any(-0.5 < mean < 1.5 for mean in (means.mean(), np.median(means)))
        if not near or (self.scale > 100 and 0 < high <= 1):
            raise ValueError(
                f"The images range from {low:g} to {high:g}, and those in training from {self.offset:g} "
                f"to {self.offset + self.scale:g} (uint8 counts as 0 to 1). Scale them alike."
            )
        return mapped(functools.partial(self._scaled, divisor), values)

    def present(self, values: Any) -> np.ndarray:
        if isinstance(values, pd.DataFrame):
            return filled(values.iloc[:, 0]) & (not self.unseen)
        return super().present(values)

    def undo(self, encoded: np.ndarray, like: Any) -> np.ndarray:
        like = self._pixels(like)
        statistics = _PixelStatistics.of(like, np.arange(len(like)))
        values = super().undo(encoded, like) * (self._divisor(like, statistics) if statistics else 1)
        return np.round(values).clip(0, 255).astype(np.uint8) if like.dtype == np.uint8 else values

    def _pixels(self, values: Any) -> Any:
        is_table = isinstance(values, pd.DataFrame)
        return pixels(_paths(self.name, values), self.shape, self.bits) if is_table else values

    def _divisor(self, values: np.ndarray, statistics: _PixelStatistics) -> int:
        """Returns 255 if the values count to 255 where `offset` and `scale` count to 1, and otherwise 1."""
        top, high = self.offset + self.scale, statistics.highs.max()
        if values.dtype != np.uint8:
            return 255 if self.pixels == "bytes" and statistics.whole and (high > 1 or top < 1.5 / 255) else 1
        if self.pixels in ("", "bytes"):
            return 255
        return 1 if top > 1.5 or (self.pixels == "whole" and high <= 1) else 255

    def _scaled(self, divisor: int, block: np.ndarray) -> np.ndarray:
        values = (block if divisor == 1 else block / np.float32(divisor)).reshape(len(block), *self.shape)
        return np.nan_to_num((values - self.offset) / self.scale).clip(0, 1).astype(np.float32)
