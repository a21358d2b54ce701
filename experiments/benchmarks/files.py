"""Generated data files of real sizes."""

import pickle
from pathlib import Path

import numpy as np

_CORPORA = {
    "mosi": ({"train": 1_284, "valid": 229, "test": 686}, {"audio": (50, 5), "vision": (50, 20)}),
    "mosei": ({"train": 16_326, "valid": 1_871, "test": 4_659}, {"audio": (500, 74), "vision": (500, 35)}),
}


def write_clips(path: Path, corpus: str) -> None:
    """A pickle in MMSA's layout: CMU-MOSI aligned, or CMU-MOSEI unaligned."""
    (counts, shapes), rng, parts = _CORPORA[corpus], np.random.default_rng(0), {}
    for part, count in counts.items():
        arrays: dict[str, np.ndarray] = {
            name: rng.random((count, *shape), np.float32)
            for name, shape in ({"text": (50, 768)} | shapes).items()
        }
        for name in shapes if corpus == "mosei" else ():
            arrays[f"{name}_lengths"] = rng.integers(20, 501, count)
            arrays[name][np.arange(500) >= arrays[f"{name}_lengths"][:, None]] = 0
        parts[part] = arrays | {"regression_labels": rng.uniform(-3, 3, count).astype(np.float32)}
    with path.open("wb") as file:
        pickle.dump(parts, file, protocol=4)


def write_rows(path: Path, rows: int, width: int) -> None:
    """An `.npz` whose `x` shows its `label` of four classes."""
    x, label = np.random.default_rng(0).standard_normal((rows, width), np.float32), np.arange(rows) % 4
    for kind in range(4):
        x[kind::4, kind::4] += 1
    np.savez(path, x=x, label=label)
