"""Files of arrays with one row per sample: NumPy's `.npz` and `.npy`, and SciPy's sparse `.npz`."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap
from scipy import sparse

from experiments.harness.errors import UserError, choices
from experiments.readers.paths import reading
from experiments.readers.source import Array
from fit_jax.npz import npz_array, npz_names
from sweep_jax import memory

_BYTES_PER_LINE = 16  # of a sparse matrix's rows and columns, even where they are empty


def array_names(path: Path) -> list[str]:
    with reading(path, "an .npz file"):
        return npz_names(path)


def _array(path: Path, name: str = "") -> np.ndarray:
    """Reads an `.npy` file, or one array of an `.npz` file, with bytes as text."""
    where = f"array '{name}' of {path}" if name else str(path)
    with reading(where, "numbers or text"):
        try:
            array = np.asarray(npz_array(path, name, mapped=True) if name else open_memmap(path, "r"))
        except ValueError as error:
            if "Python objects" not in str(error):
                raise
            raise UserError(
                f"--data: {where} holds Python objects, and loading those can run code. "
                "Save it with .astype(str) or .astype(float)."
            ) from error
        if not array.ndim or not array.size:
            raise UserError(f"--data: {where} has shape {array.shape}; it needs one row per sample.")
        return np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array


def read_npz(path: Path, wanted: list[tuple[str, str]]) -> list[np.ndarray]:
    """One array for each (flag, name), all of one length. Names match whatever their letter case."""
    names, arrays = array_names(path), []
    for flag, name in wanted:
        matches = [name] if name in names else [n for n in names if n.strip().casefold() == name.casefold()]
        if len(matches) != 1:
            raise UserError(f"--{flag}: {path} has no array '{name}'. {choices(name, names)}")
        arrays.append(_array(path, matches[0]))
    if len(set(map(len, arrays))) > 1:
        listed = ", ".join(f"'{wanted[at][1]}' has {len(array)}" for at, array in enumerate(arrays))
        raise UserError(f"The arrays of {path} differ in length: {listed}. Each needs one row per sample.")
    return arrays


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


def arrays_in(path: Path) -> list[Array]:
    """A file of one array gives it its name."""
    if path.suffix.casefold() == ".npy":
        return [Array(path.stem, path, partial(_array, path), whole_file=True)]
    names = array_names(path)
    if {"format", "shape", "data"} <= set(names) and set(names) & {"indptr", "row", "coords", "offsets"}:
        return [Array(path.stem, path, partial(_sparse, path), whole_file=True)]
    return [Array(name, path, partial(_array, path, name)) for name in names]
