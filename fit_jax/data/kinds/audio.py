"""One column of paths to sounds, as sequences of log-mel frames."""

from typing import Any, Self

import numpy as np
import pandas as pd

from fit_jax.data.cells.clips import spectrograms
from fit_jax.data.cells.paths import filled
from fit_jax.data.kinds.sequence import PaddedSequence
from fit_jax.data.sounds import BANDS, shortened
from fit_jax.frames import Frames
from sweep_jax.blocks import mapped


def _paths(name: str, values: Any) -> pd.Series:
    """Rows that all lack their sound may come as an array of NaN."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    if isinstance(values, np.ndarray) and np.isnan(values).all():
        return pd.Series([None] * len(values))
    raise ValueError(f"'{name}' is of the kind audio, so it needs one column of paths to sound files.")


def _frames(name: str, paths: pd.Series, steps: int | None = None) -> Frames:
    """Pads the clips to `steps` frames, or by default to the longest."""
    clips = [np.zeros((0, BANDS), np.float16)] * len(paths)
    try:
        for rows, frames in spectrograms(paths):
            for row in rows:
                clips[row] = shortened(frames, steps or len(frames))
    except ValueError as error:
        raise ValueError(f"'{name}': {error}") from error
    lengths = np.array([len(clip) for clip in clips], np.int32)
    width = steps or int(lengths.max(initial=1))

    def padded(rows: np.ndarray) -> np.ndarray:
        block = np.zeros((len(rows), width, BANDS), np.float32)
        for own, row in zip(block, rows, strict=True):
            own[: lengths[row]] = clips[row]
        return block

    return Frames(mapped(padded, np.arange(len(clips))), lengths)


class Audio(PaddedSequence):
    """Standardises each band. A clip that is longer than any in training is averaged down to that length."""

    @classmethod
    def fit(cls, name: str, values: Any, train: np.ndarray) -> Self:
        return super().fit(name, _frames(name, _paths(name, values).iloc[train]), np.arange(len(train)))

    def apply(self, values: Any) -> Frames:
        return super().apply(_frames(self.name, _paths(self.name, values), self.shape[0]))

    def present(self, values: Any) -> np.ndarray:
        return filled(_paths(self.name, values)) & (not self.unseen)
