"""A file that holds one array and names it: NumPy's `.npy`, or a sparse matrix in SciPy's `.npz`."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from experiments.harness.errors import UserError
from experiments.readers.npz import array_names, checked
from experiments.readers.paths import reading
from experiments.readers.source import Features, Layout, Source, Wanted
from fit_jax.npz import npz_array
from sweep_jax import memory

_BYTES_PER_LINE = 16  # of a sparse matrix's rows and columns, even where they are empty


def is_sparse(path: Path) -> bool:
    names = set(array_names(path))
    return {"format", "shape", "data"} <= names and bool(names & {"indptr", "row", "coords", "offsets"})


def _dense(path: Path) -> np.ndarray:
    with reading(path, "an .npy file"):
        try:
            return checked(np.asarray(np.lib.format.open_memmap(path, "r")), str(path))
        except ValueError as error:
            if "Python objects" not in str(error):
                raise
            raise UserError(
                f"{path} holds Python objects, and loading those can run code. "
                "Save it with .astype(str) or .astype(float)."
            ) from error


def _sparse(path: Path) -> sparse.csr_array:
    with reading(path, "a sparse matrix", NotImplementedError, AttributeError):
        size = sum(npz_array(path, name).nbytes for name in array_names(path))  # It checks declared sizes.
        size += _BYTES_PER_LINE * sum(npz_array(path, "shape").tolist())
        memory.require(2 * size, f"The sparse matrix {path}", "Use fewer rows, or a larger machine.")
        matrix = sparse.load_npz(path)
        if hasattr(matrix, "check_format"):  # An index out of range would crash the process.
            matrix.check_format()
        if matrix.ndim != 2 or not all(matrix.shape):
            raise UserError(f"{path} has shape {matrix.shape}; it needs a row of columns for each sample.")
        return sparse.csr_array(matrix)


class OneArray(Source):
    def __init__(self, path: Path, wanted: Wanted, alone: bool = False) -> None:
        """If it is `alone` in `--data`, it is the only input of a model, whatever its name."""
        self.where, self.names, self._id = str(path), [path.stem], wanted.id
        self._array: Any = _dense(path) if path.suffix.casefold() == ".npy" else _sparse(path)
        if alone and len(wanted.inputs) == 1 and None not in wanted.inputs.values():
            self.names = list(wanted.inputs)

    def features(self, flag: str, name: str, layout: Layout | None = None) -> Features:
        self.match(flag, name)
        return Features(name, self._array, {})

    def labels(self, flag: str, name: str) -> np.ndarray:
        self.match(flag, name)
        if sparse.issparse(self._array):
            raise UserError(f"--{flag}: {self.where} is a sparse matrix. Give labels in a table or an .npy.")
        return self._array

    def lacks(self, name: str, layout: Layout) -> bool:
        return not self.holds(name)

    def ids(self) -> np.ndarray:
        return self.labels("id", self._id).ravel() if self._id else np.arange(self._array.shape[0])
