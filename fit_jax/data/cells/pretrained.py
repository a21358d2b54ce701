"""Columns of free text, through a pretrained encoder."""

import functools
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.cells.base import distinct_texts
from fit_jax.data.cells.text import Text
from fit_jax.frames import Frames, pooled
from sweep_jax.blocks import by_blocks
from sweep_jax.inference import Compiled

if TYPE_CHECKING:
    from fit_jax.nn.bert import Pretrained

_STEPS = (8, 16, 32, 48, 64, 96, 128, 192, 256)  # the lengths that texts are padded to, and compiled for
_BLOCK_TOKENS = 1024
_KEPT = 50_000  # embeddings, so that the folds of a cross-validation share them
_embeddings: dict[tuple[str, str], np.ndarray] = {}


@functools.lru_cache(maxsize=2)
def _found(name: str) -> "Pretrained":
    from fit_jax.nn.bert import Pretrained

    return Pretrained.load(name)


def embedded(bert: "Pretrained", texts: list[str]) -> np.ndarray:
    """Returns the mean of the last layer over each text's tokens, at length 1, as sentence encoders do."""
    from fit_jax.nn.bert import encode

    most = min(_STEPS[-1], bert.sizes.max_position_embeddings)
    (tokens, lengths), _ = bert.tokenise(texts, most)
    if cut := np.sum(lengths == most):
        warnings.warn(f"{cut:,} texts were cut to their first {most} tokens.", stacklevel=2)
    run = Compiled((embedded, bert.sizes), lambda *arguments: pooled(encode(bert.sizes, *arguments)))
    weights = jax.device_put(bert.weights)
    means = np.zeros((len(texts), bert.sizes.hidden_size), np.float32)
    padded = np.minimum(np.array(_STEPS)[np.searchsorted(_STEPS, lengths)], most)

    def block(steps: int, rows: np.ndarray) -> jax.Array:
        return run(weights, Frames(tokens[rows, :steps], lengths[rows]))

    for steps in np.unique(padded).tolist():
        rows = np.flatnonzero(padded == steps)
        means[rows] = by_blocks(functools.partial(block, steps), rows, _BLOCK_TOKENS // steps)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


@dataclass(frozen=True)
class EmbeddedText(Text):
    """TF-IDF, and beside it a frozen BERT's embedding, whose weights are not saved but found again by name.

    Attributes:
        encoder: Its name on the Hugging Face Hub, or its folder.
        digest: The SHA-256 of its weights.
    """

    encoder: str
    digest: str

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        digest, words = _found(option).digest, Text.fit(cells, "")
        return cls(words.terms, words.weights, option, digest)

    def encode(self, cells: pd.Series) -> sparse.csr_array:
        if (bert := _found(self.encoder)).digest != self.digest:
            raise ValueError(f"was fitted with other weights than '{self.encoder}' has now. Restore those.")
        places, texts = distinct_texts(cells)
        keys = [(self.digest, text) for text in texts]
        known = {key: row for key in keys if (row := _embeddings.get(key)) is not None}
        if new := [key for key in keys if key not in known]:
            known.update(zip(new, embedded(bert, [text for _, text in new]), strict=True))
        if len(_embeddings) + len(new) > _KEPT:
            _embeddings.clear()
        _embeddings.update(known)
        rows = np.array([*(known[key] for key in keys), np.zeros(bert.sizes.hidden_size, np.float32)])
        return sparse.hstack([super().encode(cells), sparse.csr_array(rows[places])], format="csr")
