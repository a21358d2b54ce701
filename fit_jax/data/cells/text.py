"""Columns of free text, as TF-IDF."""

import functools
import hashlib
import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.cells.base import Column, affordable, distinct_texts

# Thai, Japanese and Chinese are written without spaces, so each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_ALSO_UNSPACED = "\u0e80-\u0eff\u1000-\u109f\u1780-\u17ff"  # Lao, Burmese and Khmer
WORD = re.compile(rf"[{_UNSPACED}{_ALSO_UNSPACED}]{{1,2}}|[^\s,;|{_UNSPACED}{_ALSO_UNSPACED}]+")
_TERMS = 1024, 4096
_SAMPLE_CHARACTERS = 4_000_000  # The vocabulary comes from this much text, which bounds its memory.


def hashed(term: str) -> str:
    return hashlib.blake2b(term.encode(errors="replace"), digest_size=8).hexdigest()


@functools.cache
def _analyser(any_script: bool) -> Callable[[str], list[str]]:
    r"""Returns what finds a text's terms. Python's \w has neither vowel signs nor emoji."""
    from sklearn.feature_extraction.text import CountVectorizer

    if not any_script:
        token = rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|[!?]"
        return CountVectorizer(token_pattern=token, ngram_range=(1, 2)).build_analyzer()
    classes = "".join(unicodedata.category(chr(code))[0] for code in range(0x20000))
    runs = {kind: re.compile(f"{kind}+").finditer(classes, 0x300) for kind in "MS"}
    marks, symbols = ("".join(f"{run.start():c}-{run.end() - 1:c}" for run in runs[kind]) for kind in "MS")
    unspaced = _UNSPACED + _ALSO_UNSPACED
    letters = rf"[^\W{unspaced}]"
    return CountVectorizer(
        token_pattern=rf"{letters}+(?:[{marks}]+{letters}*)*|[{unspaced}][{marks}]*|[!?{symbols}]",
        preprocessor=lambda text: unicodedata.normalize("NFKC", text).casefold().replace("\ufe0f", ""),
        ngram_range=(1, 2),
    ).build_analyzer()


def _vectoriser(analyser: Callable[[str], Any], **options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer=analyser, sublinear_tf=True, **options)


@dataclass(frozen=True)
class Text(Column):
    """TF-IDF of words and pairs of words. A row has length 1, unless it has no known term.

    Attributes:
        terms: The hashes of the commonest of those that two training cells or more had.
        weights: Their inverse document frequencies.
        any_script: Whether vowel signs and emoji count. The terms in a file of format 2 lack them.
    """

    terms: Sequence[str]
    weights: Sequence[float]
    any_script: bool = field(default=True, kw_only=True)

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        places, texts = distinct_texts(cells)
        places = np.random.default_rng(0).permutation(places)
        count = np.searchsorted(texts.str.len().to_numpy()[places].cumsum(), _SAMPLE_CHARACTERS) + 2
        vectoriser = _vectoriser(_analyser(True), min_df=2, max_features=affordable(len(cells), *_TERMS))
        try:
            vectoriser.fit(texts.to_numpy()[places[:count]])
        except ValueError:
            warnings.warn(f"Column {cells.name!r} has no word that two training rows share.", stacklevel=2)
            return cls([], [])
        return cls(list(map(hashed, vectoriser.get_feature_names_out())), vectoriser.idf_.tolist())

    def encode(self, cells: pd.Series) -> sparse.csr_array:
        places, texts = distinct_texts(cells)
        if not self.terms:
            return sparse.csr_array((len(cells), 0), dtype=np.float32)
        terms, digest = _analyser(self.any_script), functools.lru_cache(2**16)(hashed)
        vectoriser = _vectoriser(
            lambda text: map(digest, terms(text)), vocabulary=self.terms, dtype=np.float32
        )
        vectoriser.idf_ = np.array(self.weights, np.float32)
        return sparse.csr_array(vectoriser.transform([*texts, ""]))[places]
