"""Tells a column's kind from its cells."""

import warnings

import numpy as np
import pandas as pd

from fit_jax.data.cells.base import distinct_texts, refuse_cells
from fit_jax.data.cells.dates import LOOKS_LIKE_A_DATE
from fit_jax.data.cells.numbers import TRUTHS, is_real, parsed
from fit_jax.data.cells.pictures import PATH
from fit_jax.data.cells.text import WORD
from fit_jax.data.missing import BLANKS

_SAMPLE = 2000  # distinct cells
_NEARLY_ALL = 0.9
_FEW_LEVELS, _MANY_LEVELS = 20, 1024
_AMOUNT = r"[-+(]?[$€£¥]? ?-?\d[\d.,' ]*(?:%| ?[$€£¥]| [a-zA-Z]{1,3})?\)?"


def inferred(cells: pd.Series) -> str:
    """Returns the kind of cells that are not empty. Raises `ValueError` for numbers with some stray text."""
    cells = cells.infer_objects()
    if typed := {"b": "boolean", "m": "number", "M": "date"}.get(cells.dtype.kind):
        return typed
    if is_real(cells.dtype):
        return "number"
    if cells.dtype.kind == "c":
        raise ValueError("holds complex numbers. Give their real and imaginary parts as columns.")
    places, texts = distinct_texts(cells)
    filled = ~texts.str.lower().isin(BLANKS).to_numpy()
    if not filled.any():
        return "category"
    counts, sample = np.bincount(places), texts[filled][:_SAMPLE]
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        if texts[filled].str.lower().isin(TRUTHS).all():
            return "boolean"
        numbers = parsed(texts).notna().to_numpy()
        if not texts[numbers].str.match(r"0\d").any():  # Leading zeros mark codes.
            if numbers[filled].all():
                return "number"
            if numbers.sum() > _FEW_LEVELS and counts[numbers].sum() >= _NEARLY_ALL * counts[filled].sum():
                cure = "Correct that, or declare its kind as `category`."
                refuse_cells(cells, (filled & ~numbers)[places], f"among numbers. {cure}")
    if _share(sample, PATH) >= _NEARLY_ALL:
        return "image"
    if _share(sample, LOOKS_LIKE_A_DATE) >= _NEARLY_ALL:
        return "date"
    if len(sample) > _FEW_LEVELS and _share(sample, _AMOUNT) >= _NEARLY_ALL > parsed(sample).notna().mean():
        example = sample[parsed(sample).isna()].iloc[0]
        message = f"Column {cells.name!r} is taken as a category, but has cells such as {example!r}."
        warnings.warn(f"{message} If those are amounts, write them as plain numbers.", stacklevel=2)
        return "category"
    words = np.mean([len(WORD.findall(text)) for text in sample])
    varied = len(texts) > min(max(len(cells) / 2, _FEW_LEVELS), _MANY_LEVELS)
    return "text" if words >= (1.5 if varied else 4) else "category"


def holds_paths(cells: pd.Series) -> bool:
    """Returns whether the first cells that are not empty are paths to images."""
    return not is_real(cells.dtype) and _share(cells.dropna().iloc[:_SAMPLE].astype(str), PATH) >= _NEARLY_ALL


def _share(texts: pd.Series, pattern: object) -> float:
    return float(texts.str.fullmatch(pattern).mean())
