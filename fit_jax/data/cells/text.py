"""Columns of free text, as TF-IDF."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.cells.base import Column, affordable, distinct_texts

# Thai, Japanese and Chinese are written without spaces, so each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|[!?]"
WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s,;|{_UNSPACED}]+")
_TERMS = 1024, 4096
_SAMPLE_CHARACTERS = 4_000_000  # The vocabulary comes from this much text, which bounds its memory.


def _vectoriser(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(token_pattern=_TOKEN, ngram_range=(1, 2), sublinear_tf=True, **options)


@dataclass(frozen=True)
class Text(Column):
    """TF-IDF of words and pairs of words. A row has length 1, unless it has no known term.

    Attributes:
        terms: The commonest of those that two training cells or more had.
        weights: Their inverse document frequencies.
    """

    terms: Sequence[str]
    weights: Sequence[float]

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        places, texts = distinct_texts(cells)
        places = np.random.default_rng(0).permutation(places)
        count = np.searchsorted(texts.str.len().to_numpy()[places].cumsum(), _SAMPLE_CHARACTERS) + 2
        vectoriser = _vectoriser(min_df=2, max_features=affordable(len(cells), *_TERMS))
        try:
            vectoriser.fit(texts.to_numpy()[places[:count]])
        except ValueError:
            warnings.warn(f"Column {cells.name!r} has no word that two training rows share.", stacklevel=2)
            return cls([], [])
        return cls(vectoriser.get_feature_names_out().tolist(), vectoriser.idf_.tolist())

    def encode(self, cells: pd.Series) -> sparse.csr_array:
        places, texts = distinct_texts(cells)
        if not self.terms:
            return sparse.csr_array((len(cells), 0), dtype=np.float32)
        vectoriser = _vectoriser(vocabulary=self.terms, dtype=np.float32)
        vectoriser.idf_ = np.array(self.weights, np.float32)
        return sparse.csr_array(vectoriser.transform([*texts, ""]))[places]
