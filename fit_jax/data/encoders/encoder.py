"""One interface to the encoders of all kinds, which embeds each file or text once."""

import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from fit_jax.data.cache import cached, file_items
from fit_jax.data.encoders.files import ModelFiles, loading, require
from fit_jax.data.media import in_row

if TYPE_CHECKING:
    from fit_jax.data.encoders.networks import FrozenNetwork

_VERSION = 1  # Raise this when a network would give other vectors, so that the cached ones are not used.
_EXPECTED = {"image": "an image model", "audio": "a sound model", "text": "a text model"}
_HELD_BYTES = 2**28  # of prepared inputs that wait for the network
_one_at_a_time = threading.Lock()  # Threads share the networks, which are not made for that.


@functools.lru_cache(maxsize=3)
def _network(kind: str, folder: Path, checksum: str) -> "FrozenNetwork":
    from fit_jax.data.encoders.networks import loaded

    return loaded(kind, folder)


@dataclass(frozen=True)
class PretrainedEncoder:
    """A frozen model for the kind `image`, `audio` or `text`. PyTorch loads only if there is work for it.

    The messages of its `ValueError`s lack only a subject, such as a column.
    """

    kind: str
    files: ModelFiles
    checksum: str

    @classmethod
    def find(cls, kind: str, name: str) -> "PretrainedEncoder":
        """`name` is a folder, or `NAME` or `NAME@REVISION` on the Hugging Face Hub."""
        require("pretrained", "torch", "transformers", "sentence_transformers")
        with loading(name, _EXPECTED[kind]):
            files = ModelFiles.find(name)
            return cls(kind, files, files.checksum())

    @classmethod
    def again(cls, kind: str, name: str, revision: str, checksum: str) -> "PretrainedEncoder":
        """Finds the encoder that a model was fitted with, and refuses any other."""
        found = cls.find(kind, f"{name}@{revision}" if revision else name)
        if found.checksum != checksum:
            raise ValueError(
                f"was fitted with other weights or settings than '{name}' has now. Restore those."
            )
        return found

    def embed(self, cells: pd.Series) -> np.ndarray:
        """Returns N×D, for N texts or paths, of which there is at least one and none is empty."""
        is_text = self.kind == "text"
        items = [text.encode(errors="replace") for text in cells] if is_text else file_items(cells)
        recipe, vectors = f"{self.kind} {self.checksum} {_VERSION}", None
        for rows, vector in cached(
            self.files.name, recipe, items, lambda new: self._embedded(cells.iloc[new])
        ):
            vectors = np.empty((len(cells), len(vector)), np.float32) if vectors is None else vectors
            vectors[rows] = vector
        assert vectors is not None
        return vectors

    def _embedded(self, cells: pd.Series) -> np.ndarray:
        with _one_at_a_time:
            with loading(self.files.name, _EXPECTED[self.kind]):
                network = _network(self.kind, self.files.folder, self.checksum)
            vectors = np.concatenate([network.embedded(part) for part in _prepared(network, cells)])
        if not (finite := np.isfinite(vectors).all(axis=1)).all():
            raise ValueError(f"gets NaN from '{self.files.name}' for {cells.iloc[finite.argmin()]!r:.200}.")
        return vectors


def _prepared(network: "FrozenNetwork", cells: pd.Series) -> Iterator[list[Any]]:
    """Yields the cells' inputs in parts of bounded size."""
    part: list[Any] = []
    for row, cell in cells.items():
        if sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(part)) > _HELD_BYTES:
            yield part
            part = []
        with in_row(row):
            part.append(network.prepared(cell))
    yield part
