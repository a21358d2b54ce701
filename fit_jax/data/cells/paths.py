"""Columns of paths to images or sounds."""

import numpy as np
import pandas as pd

from fit_jax.data import media
from fit_jax.data.cells.base import MISSING
from fit_jax.data.images import is_image
from fit_jax.data.sounds import is_sound

FILE_KINDS = ("image", "audio")
_SAMPLE = 200


def filled(cells: pd.Series) -> np.ndarray:
    return (cells.notna() & ~cells.astype(str).str.strip().str.lower().isin(MISSING)).to_numpy(bool)


def file_kind(path: object) -> str:
    """Returns `image` or `audio` by the file's name, and otherwise an empty text."""
    if is_sound(name := str(path).strip()):
        return "audio"
    return "image" if isinstance(path, media.ArchivedFile) or is_image(name) else ""


def kind_of_paths(cells: pd.Series) -> str:
    """Returns the `file_kind` of nearly all of the first cells that are not empty, or else an empty text."""
    if cells.dtype.kind != "O":
        return ""
    sample = cells.iloc[: 10 * _SAMPLE].dropna()
    sample = (sample if len(sample) else cells.dropna())[:_SAMPLE]
    kinds = [file_kind(cell) for cell in sample]
    count = kinds.count(kind := max(FILE_KINDS, key=kinds.count))
    return kind if count and count >= 0.9 * filled(sample).sum() else ""


def by_contents(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the table with each path of an image or a sound replaced by a digest of its file."""

    def digest(path: object) -> str:
        try:
            return media.digest(path)
        except (OSError, ValueError):
            return str(path)  # Reading the file names the fault.

    table = table.copy(deep=False)
    for place, dtype in enumerate(table.dtypes):
        if dtype.kind == "O" and kind_of_paths(table.iloc[:, place]):
            table.isetitem(place, table.iloc[:, place].astype(object).map(digest, na_action="ignore"))
    return table
