"""Compares `nested_vae_plus` with its linear twin, PCA and Harmony. docs/nested-vae-plus.md has the table.

Usage: python -m experiments.benchmarks.pairs DATA_FOLDER [ROW ...]. `cells` needs `harmonypy`,
from the `peers` extra, and `fashion` needs Debian's `dataset-fashion-mnist`.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial.distance import cdist, pdist
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeCV
from sklearn.metrics import f1_score, roc_auc_score, roc_curve
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from experiments.benchmarks.integration import components, harmony
from experiments.harness import machine
from experiments.nested_vae.settings import ANGLES
from experiments.readers.idx import read_idx
from nested_vae_jax import NestedVAE
from nested_vae_jax.scores.probes import mixing

Line = dict[str, Any]

_FASHION = Path("/usr/share/datasets/fashion-mnist")
_METHODS, _SEEDS = ("nested_vae_plus", "linear", "pca"), range(3)


def _models() -> Iterator[tuple[Line, NestedVAE]]:
    for method in _METHODS:
        for seed in _SEEDS:
            width = 16 if method == "pca" else None
            yield {"method": method}, NestedVAE(method, n_components=width, random_state=seed)


def _verification(model: NestedVAE, x: np.ndarray, groups: np.ndarray) -> Line:
    """Returns the AUC on new groups, the estimator's `score`, and that of the best threshold."""
    together, nearness = (
        pdist(np.unique(groups, return_inverse=True)[1][:, None]) == 0,
        -pdist(model.transform(x)),
    )
    false, true, _ = roc_curve(together, nearness)
    best = np.max(1 + true - false) / 2
    return {
        "verification AUC": roc_auc_score(together, nearness),
        "score": model.score(x, groups),
        "best score": best,
    }


def tablets(folder: Path) -> Iterator[Line]:
    file = np.load(folder / "pairs/tablets.npz")
    order = np.lexsort((file["group"], file["domain"])).reshape(2, -1)
    train, test = (order[:, file["split"][order[0]] == part] for part in ("train", "test"))
    x, assay, instrument = file["x"], file["assay"], file["domain"]
    for line, model in _models():
        codes = model.fit_pairs(*x[train]).transform(x)
        ridge = RidgeCV(np.logspace(-3, 3, 13)).fit(codes[train[0]], assay[train[0]])
        forest = RandomForestClassifier(random_state=0).fit(codes[train.ravel()], instrument[train.ravel()])
        yield (
            line
            | {
                "partner nearest": np.mean(cdist(*codes[test]).argmin(axis=1) == np.arange(test.shape[1])),
                "assay RMSE": np.sqrt(np.mean((ridge.predict(codes[test[1]]) - assay[test[1]]) ** 2)),
                "instrument": forest.score(codes[test.ravel()], instrument[test.ravel()]),
            }
            | _verification(model, x[test.ravel()], file["group"][test.ravel()])
        )


def speakers(folder: Path) -> Iterator[Line]:
    file = np.load(folder / "multimodal/av_digits.npz")
    x, speaker, new = (
        file["audio"].reshape(len(file["audio"]), -1),
        file["speaker"],
        file["split_speaker"] == "test",
    )
    for line, model in _models():
        yield line | _verification(model.fit(x[~new], speaker[~new]), x[new], speaker[new])


def _cell_scores(codes: np.ndarray, kind: np.ndarray, batch: np.ndarray, transfer: bool) -> Line:
    nearest = NearestNeighbors(n_neighbors=10).fit(codes).kneighbors()[1]
    found = {"mixing": mixing(codes, batch, kind), "purity": np.mean(kind[nearest] == kind[:, None])}
    if transfer:
        probes = [
            (KNeighborsClassifier(10).fit(codes[batch != b], kind[batch != b]), batch == b)
            for b in set(batch)
        ]
        found["type F1"] = np.mean(
            [f1_score(kind[own], p.predict(codes[own]), average="macro") for p, own in probes]
        )
    return found


def cells(folder: Path) -> Iterator[Line]:
    file = np.load(folder / "pairs/pbmc.npz")
    (names, kind), batch = (
        np.unique(file["group"], return_inverse=True),
        pd.factorize(file["domain"], sort=True)[0],
    )
    lymphocyte = np.isin(names[kind], ["B", "NK", "T_CD4", "T_CD8"])
    designs = {
        "no labels": np.ones(len(kind), bool),
        "15% labelled": np.ones(len(kind), bool),
        "B cells in one batch": (names[kind] != "B") | (batch == 2),
        "two batches share no type": (batch == 2) | (lymphocyte == (batch == 0)),
    }
    for design, kept in designs.items():
        x, known = file["x"][kept], (kind[kept], batch[kept], bool(kept.all()))
        for line, model in _models():
            given = np.random.default_rng(model.random_state).random(len(x)) < 0.15 * (
                design == "15% labelled"
            )
            codes = model.fit_transform(x, np.where(given, kind[kept], np.nan), batch[kept])
            yield {"data": design} | line | _cell_scores(codes, *known)
        for seed in _SEEDS if design != "15% labelled" else ():
            yield {"data": design, "method": "harmonypy"} | _cell_scores(
                harmony(components(x, seed), batch[kept], seed), *known
            )


def fashion(folder: Path) -> Iterator[Line]:
    images, labels = read_idx(_FASHION / "t10k-images-idx3-ubyte.gz")
    turned = [ndimage.rotate(np.float32(images[:3000]), a, (-1, -2), reshape=False, order=1) for a in ANGLES]
    x = np.stack(turned).round().astype(np.uint8)
    for line, model in _models():
        for place, angle in enumerate(ANGLES):
            train, kind = np.concatenate(np.delete(x[:, :1000], place, axis=0)), np.tile(labels[:1000], 5)
            codes = model.fit_transform(train, kind, np.repeat(range(5), 1000))
            forest = RandomForestClassifier(random_state=0, n_jobs=-1).fit(codes, kind)
            line[f"{angle}°"] = forest.score(model.transform(x[place, 1000:]), labels[1000:3000])
        yield line


ROWS: dict[str, Callable[[Path], Iterator[Line]]] = {
    f.__name__: f for f in (tablets, cells, speakers, fashion)
}


def _cell(scores: pd.Series) -> str:
    return f"{scores.mean():.3f} ± {scores.std():.3f}".removesuffix(" ± nan").removesuffix("nan")


def summary(lines: pd.DataFrame) -> str:
    """A cell is the mean and the standard deviation over the seeds."""
    runs = lines.groupby([name for name in ("data", "method") if name in lines], sort=False)
    table = runs.agg(_cell)
    return table.reset_index().to_markdown(index=False)


if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(ROWS):
        sys.exit(f"{__doc__}\nRows: {', '.join(ROWS)}.")
    warnings.simplefilter("ignore", UserWarning)
    machine.keep_compiled_programs()
    for row in sys.argv[2:] or ROWS:
        try:
            print(f"{row}\n\n{summary(pd.DataFrame(ROWS[row](Path(sys.argv[1]))))}\n", flush=True)
        except FileNotFoundError as error:
            print(f"Skipping {row}, as there is no {error.filename}.", file=sys.stderr)
