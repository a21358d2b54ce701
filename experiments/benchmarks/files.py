"""Generated data files of real sizes."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

_CORPORA = {
    "mosi": ({"train": 1_284, "valid": 229, "test": 686}, {"audio": (50, 5), "vision": (50, 20)}),
    "mosei": ({"train": 16_326, "valid": 1_871, "test": 4_659}, {"audio": (500, 74), "vision": (500, 35)}),
}


def write_clips(path: Path, corpus: str) -> None:
    """Writes a pickle in MMSA's layout: CMU-MOSI aligned, or CMU-MOSEI unaligned."""
    (counts, shapes), rng, parts = _CORPORA[corpus], np.random.default_rng(0), {}
    for part, count in counts.items():
        arrays: dict[str, np.ndarray] = {"text": rng.random((count, 50, 768), np.float32)}
        arrays |= {name: rng.random((count, *shape), np.float32) for name, shape in shapes.items()}
        for name in shapes if corpus == "mosei" else ():
            arrays[f"{name}_lengths"] = rng.integers(20, 501, count)
            arrays[name][np.arange(500) >= arrays[f"{name}_lengths"][:, None]] = 0
        parts[part] = arrays | {"regression_labels": rng.uniform(-3, 3, count).astype(np.float32)}
    with path.open("wb") as file:
        pickle.dump(parts, file, protocol=4)


def write_rows(path: Path, rows: int, width: int) -> None:
    """Writes an `.npz` whose `x` predicts its `label` of four classes."""
    x, label = np.random.default_rng(0).standard_normal((rows, width), np.float32), np.arange(rows) % 4
    for kind in range(4):
        x[kind::4, kind::4] += 1
    np.savez(path, x=x, label=label)


def write_table(path: Path, rows: int, width: int) -> None:
    """Writes a CSV file of numbers with 1% empty, a category with a level for every ten rows, and a label."""
    rng = np.random.default_rng(0)
    numbers = np.where(rng.random((rows, width)) < 0.01, np.nan, rng.normal(size=(rows, width)).round(4))
    others = pd.DataFrame({"town": [f"t{row // 10}" for row in range(rows)], "label": np.arange(rows) % 2})
    pd.concat([pd.DataFrame(numbers).add_prefix("x_"), others], axis=1).to_csv(path, index=False)


def load_table(path: str) -> None:
    """Takes such a table as far as a binary does before it trains. The imports count in the measurement."""
    from experiments.readers.gathered import as_inputs, gathered
    from experiments.readers.own_data import open_data
    from fit_jax.data.dataset import Dataset
    from fit_jax.data.splits import Split

    columns, features = gathered(
        open_data(path, "", ["label"], 32), {"label": "label"}, "inputs", {"*": None}
    )
    Dataset(as_inputs(features, (), "vector"), Split(np.arange(len(columns["label"])))).encoded()
