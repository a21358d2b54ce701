"""AnnData's `.h5ad`: `x`, its layers and `obsm` arrays are features, and `obs` columns are labels."""

import importlib.util
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from experiments.harness.errors import UserError, as_user_error
from experiments.readers.paths import reading
from experiments.readers.source import Features, Layout, Source, Wanted
from fit_jax.data.columns import places_of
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


class AnnDataFile(Source):
    def __init__(self, path: Path, wanted: Wanted) -> None:
        if not importlib.util.find_spec("anndata"):
            raise UserError(
                f"--data: {path} needs the `anndata` extra: run `pip install '.[anndata]'` in a clone."
            )
        self.where, self._path, self._id = str(path), path, wanted.id
        with reading(path, "an AnnData file"), h5py.File(path) as file:
            self._places = {
                name: f"{part}/{name}" for part in ("obsm", "layers") for name in file.get(part, ())
            }
        self._obs, self._genes = self._read("obs"), self._read("var").index.tolist()
        self._places["x"] = "X"
        self.names, self.defaults = [*self._places, *self._obs], {"modalities": ["x"]}

    def features(self, flag: str, name: str, layout: Layout | None = None) -> Features:
        if (found := self.match(flag, name)) not in self._places:
            raise UserError(f"--{flag}: '{name}' is a column of obs. Give x, or a name from layers or obsm.")
        x, place = self._read(self._places[found]), self._places[found]
        if x.shape[0] != len(self._obs):
            raise UserError(
                f"{self.where} has {x.shape[0]:,} rows in {place}, and {len(self._obs):,} in obs."
            )
        if sparse.issparse(x):
            with reading(f"{place} of {self.where}", "a sparse matrix"):
                x.check_format()  # An index out of range would crash the process.
        x = sparse.csr_array(x) if sparse.issparse(x) else np.asarray(x)
        if place.startswith("obsm"):
            return Features(name, x, {})
        genes = (layout or {}).get("columns", self._genes)
        with as_user_error("--data: "):
            return Features(name, x[:, places_of(genes, self._genes, self.where)], {"columns": list(genes)})

    def labels(self, flag: str, name: str) -> np.ndarray:
        if (found := self.match(flag, name)) not in self._obs:
            raise UserError(f"--{flag}: '{name}' is not a column of obs in {self.where}. Give one that is.")
        cells = pd.Series(np.asarray(self._obs[found], object)).infer_objects()
        return cells.to_numpy() if cells.dtype.kind in "biuf" else cells.fillna("").to_numpy().astype(str)

    def ids(self) -> np.ndarray:
        return self.labels("id", self._id) if self._id else self._obs.index.to_numpy().astype(str)

    def _read(self, place: str) -> Any:
        from anndata.io import read_elem

        with (
            reading(f"{place} of {self.where}", "a part of AnnData", Exception),
            h5py.File(self._path) as file,
        ):
            size = _stored_bytes(file, place)
        memory.require(2 * size, f"{place} of {self.where}", "Use fewer cells, or a larger machine.")
        # anndata raises errors of its own types for elements that it does not know.
        with (
            reading(f"{place} of {self.where}", "a part of AnnData", Exception),
            h5py.File(self._path) as file,
        ):
            return read_elem(file[place])
