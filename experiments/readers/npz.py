"""NumPy's `.npz`: named arrays with one row per sample."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from experiments.harness.errors import UserError, choices
from experiments.readers.paths import reading
from experiments.readers.source import Features, Source
from fit_jax.npz import OBJECTS, npz_array, npz_names


def array_names(path: Path) -> list[str]:
    with reading(path, "an .npz file"):
        return npz_names(path)


def checked(array: np.ndarray, name: str) -> np.ndarray:
    """Returns an array that has rows, with bytes as text."""
    if not array.ndim or not array.size:
        raise UserError(f"{name} has shape {array.shape}; it needs one row per sample.")
    return np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array


def read_npz(path: Path, wanted: list[tuple[str, str]]) -> list[np.ndarray]:
    """One array for each (flag, name), all of one length. Names match whatever their letter case."""
    names, arrays = array_names(path), []
    for flag, name in wanted:
        matches = [name] if name in names else [n for n in names if n.strip().casefold() == name.casefold()]
        if len(matches) != 1:
            raise UserError(f"--{flag}: {path} has no array '{name}'. {choices(name, names)}")
        with reading(f"array '{name}' of {path}", "numbers or text"):
            try:
                array = np.asarray(npz_array(path, matches[0], mapped=True))
            except ValueError as error:
                if str(error) != OBJECTS:
                    raise
                raise UserError(
                    f"Array '{name}' of {path} holds Python objects, and loading those can run code. "
                    "Save it with .astype(str) or .astype(float)."
                ) from error
            arrays.append(checked(array, f"Array '{name}' of {path}"))
    _check_lengths(path, {name: len(array) for (_, name), array in zip(wanted, arrays, strict=True)})
    return arrays


def _check_lengths(path: Path, lengths: Mapping[str, int]) -> None:
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"'{name}' has {length}" for name, length in lengths.items())
        raise UserError(f"The arrays of {path} differ in length: {listed}. Each needs one row per sample.")


class Arrays(Source):
    def __init__(self, path: Path, id_name: str) -> None:
        self.where, self.names, self._path = str(path), array_names(path), path
        self._id = id_name or next((name for name in self.names if name.casefold() == "id"), "")
        self._lengths: dict[str, int] = {}

    def labels(self, flag: str, name: str) -> np.ndarray:
        (array,) = read_npz(self._path, [(flag, name)])
        self._lengths[name] = len(array)
        _check_lengths(self._path, self._lengths)
        return array

    def features(self, flag: str, name: str, layout: Mapping[str, Any] | None = None) -> Features:
        return Features(name, self.labels(flag, name), {})

    def ids(self) -> np.ndarray:
        return self.labels("id", self._id).ravel() if self._id else np.arange(max(self._lengths.values()))
