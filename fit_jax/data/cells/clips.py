"""Columns of paths to sounds, without an encoder."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fit_jax.data import sounds
from fit_jax.data.cache import cached, file_items
from fit_jax.data.cells.base import Column
from fit_jax.data.cells.paths import filled
from fit_jax.data.media import in_row

MAX_FRAMES = 500  # ten seconds
_RECIPE = "log-mel 1"  # Change this when `log_mel` changes, so that the cached frames are not used.


def spectrograms(cells: pd.Series) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the rows that name each distinct sound, and its log-mel frames, of at most `MAX_FRAMES`."""
    rows = np.flatnonzero(filled(cells))

    def computed(places: list[int]) -> Iterator[np.ndarray]:
        for row, path in cells.iloc[rows[places]].items():
            with in_row(row):
                wave = sounds.decoded(path)
            yield sounds.shortened(sounds.log_mel(wave), MAX_FRAMES).astype(np.float16)

    for places, frames in cached("Reading sounds", _RECIPE, file_items(cells.iloc[rows]), computed):
        yield rows[places], frames


@dataclass(frozen=True)
class Spectrum(Column):
    """The mean and the deviation of each log-mel band over time, for where a sequence has no place."""

    measured = True

    def encode(self, cells: pd.Series) -> np.ndarray:
        numbers = np.full((len(cells), 2 * sounds.BANDS), np.nan, np.float32)
        for rows, frames in spectrograms(cells):
            numbers[rows] = np.concatenate([frames.mean(0, np.float32), frames.std(0, np.float32)])
        return numbers
