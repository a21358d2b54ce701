"""Columns of images, sounds or texts, through a pretrained encoder.

Its weights are not saved with a model, but found again by its name and revision.
"""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.cells.base import Column, distinct_texts
from fit_jax.data.cells.paths import filled
from fit_jax.data.cells.text import Text
from fit_jax.data.encoders.encoder import PretrainedEncoder


@dataclass(frozen=True)
class Embedded(Column):
    """An encoder's vector for each cell, whose entries the table standardises as it does other numbers.

    Attributes:
        encoder: Its name on the Hugging Face Hub, or its folder.
        revision: Its commit on the Hub. A folder has none.
        checksum: That of its files.
        width: The length of a vector.
    """

    encoder: str
    revision: str
    checksum: str
    width: int

    measured = True
    reads: ClassVar[str]

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        found = PretrainedEncoder.find(cls.reads, option)
        return cls(
            found.files.name, found.files.revision, found.checksum, found.embed(cells.iloc[:1]).shape[1]
        )

    def encode(self, cells: pd.Series) -> np.ndarray:
        vectors = np.full((len(cells), self.width), np.nan, np.float32)
        if (known := filled(cells)).any():
            found = PretrainedEncoder.again(self.reads, self.encoder, self.revision, self.checksum)
            vectors[known] = found.embed(cells[known])
        return vectors


class EmbeddedImage(Embedded):
    reads = "image"


class EmbeddedSound(Embedded):
    reads = "audio"


class _EmbeddedSentence(Embedded):
    reads = "text"


@dataclass(frozen=True)
class EmbeddedText(Text):
    """TF-IDF, and beside it an encoder's vector at length 1. The other fields are those of `Embedded`.

    Attributes:
        by_flax: Whether the vector is the mean of our own BERT's last layer, as in a file of format 2.
    """

    encoder: str
    revision: str
    checksum: str
    width: int
    by_flax: bool = field(default=False, kw_only=True)

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        own, words = _EmbeddedSentence.fit(distinct_texts(cells)[1], option), Text.fit(cells, "")
        return cls(words.terms, words.weights, own.encoder, own.revision, own.checksum, own.width)

    def encode(self, cells: pd.Series) -> sparse.csr_array:
        places, texts = distinct_texts(cells)
        if self.by_flax:
            from fit_jax.data.encoders.bert import mean_states  # Flax is slow to import.

            vectors = mean_states(self.encoder, self.checksum, texts.tolist())
        else:
            vectors = _EmbeddedSentence(self.encoder, self.revision, self.checksum, self.width).encode(texts)
        vectors = np.pad(np.nan_to_num(vectors), ((0, 1), (0, 0)))  # An empty cell takes the last row.
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return sparse.hstack([super().encode(cells), sparse.csr_array(vectors[places])], format="csr")
