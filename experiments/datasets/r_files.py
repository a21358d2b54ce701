"""Reads R's data files. `rdata` parses them in Python, and evaluates nothing."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse


def read_object(path: Path) -> Any:
    """Returns the file's one object. An S4 object has its slots as attributes."""
    import rdata

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="rdata")  # It names each class that it leaves as slots.
        (content,) = rdata.read_rda(path).values()
    return content


def cells_by_genes(matrix: Any) -> np.ndarray:
    """Transposes a `dgCMatrix` of genes × cells."""
    return sparse.csc_array((matrix.x, matrix.i, matrix.p), shape=tuple(matrix.Dim)).T.toarray()
