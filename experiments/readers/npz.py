"""NumPy's `.npz`: named arrays with one row per sample."""

import zipfile
from pathlib import Path

import numpy as np

from experiments.harness.errors import UserError, choices
from experiments.readers.paths import reading


def array_names(path: Path) -> list[str]:
    with reading(path, "an .npz file"), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def read_npz(path: Path, wanted: list[tuple[str, str]]) -> list[np.ndarray]:
    """One array for each (flag, name), all of one length. Names match whatever their letter case."""
    names, arrays = array_names(path), []
    for flag, name in wanted:
        matches = [name] if name in names else [n for n in names if n.strip().casefold() == name.casefold()]
        if len(matches) != 1:
            raise UserError(f"--{flag}: {path} has no array '{name}'. {choices(name, names)}")
        with (
            reading(f"array '{name}' of {path}", "numbers or text"),
            np.load(path, allow_pickle=False) as file,
        ):
            try:
                array = np.asarray(file[matches[0]])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise UserError(
                    f"Array '{name}' of {path} holds Python objects, and loading those can run code. "
                    "Save it with .astype(str) or .astype(float)."
                ) from error
            if not array.ndim or not array.size:
                raise UserError(
                    f"Array '{name}' of {path} has shape {array.shape}; it needs one row per sample."
                )
            arrays.append(np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array)
    if len({len(array) for array in arrays}) > 1:
        lengths = ", ".join(
            f"'{name}' has {len(array)}" for (_, name), array in zip(wanted, arrays, strict=True)
        )
        raise UserError(f"The arrays of {path} differ in length: {lengths}. Each needs one row per sample.")
    return arrays
