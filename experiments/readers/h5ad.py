"""AnnData's `.h5ad`: `x`, its layers and `obsm` arrays are features, and `obs` columns are labels."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import pandas as pd
from scipy import sparse

from experiments.readers.paths import reading, require
from experiments.readers.source import Array, Source
from experiments.readers.table import FileTable
from experiments.readers.wanted import Wanted
from fit_jax.data.forms import NamedMatrix
from sweep_jax import memory


def _stored_bytes(parent: h5py.Group, name: str) -> int:
    """Returns the size that an element declares. One that points into another file is refused."""
    if not isinstance(parent.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{name} is missing, or is a link")
    if isinstance(node := parent[name], h5py.Group):
        return sum(_stored_bytes(node, child) for child in node)
    if node.external or node.is_virtual:
        raise ValueError(f"{name} is stored in another file")
    return node.nbytes


def read_h5ad(path: Path, wanted: Wanted) -> Source:
    require("anndata", "anndata", path)
    import anndata

    with reading(path, "an AnnData file"), h5py.File(path) as file:
        size = sum(_stored_bytes(file, name) for name in file)
    memory.require(2 * size, f"The AnnData file {path}", "Use fewer cells or layers, or a larger machine.")
    # anndata raises errors of its own types, and warns of layouts that it goes on to read.
    with reading(path, "an AnnData file", Exception), warnings.catch_warnings(action="ignore"):
        cells = anndata.read_h5ad(path)

    def checked(name: str, x: Any) -> Any:
        if sparse.issparse(x):
            with reading(f"{name} of {path}", "a sparse matrix"):
                x.check_format()  # An index out of range would crash the process.
            x = sparse.csr_array(x)
        return x if name in cells.obsm else NamedMatrix(x, cells.obs_names, cells.var_names)

    held = {"x": cells.X, **cells.layers, **cells.obsm}
    arrays = [Array(n, path, partial(checked, n, x)) for n, x in held.items() if n and x is not None]
    obs = pd.concat([cells.obs_names.to_series(name=""), cells.obs], axis=1).reset_index(drop=True)
    return Source(wanted, [FileTable(path, obs)], arrays, modalities=["x"])
