"""The data sets on which `mrlns_plus` is compared, each as the splits that its figures are means over."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets

from fit_jax.data.splits import Split, cross_validation, hold_out

_SEEDS = range(3)


class Task(NamedTuple):
    """One fit. Floats as `labels` are values."""

    inputs: Mapping[str, np.ndarray]
    labels: np.ndarray
    split: Split
    seed: int
    groups: Any = None


def _published(path: Path, names: str, splits: list[str], group: str) -> Iterator[Task]:
    file = np.load(path)
    inputs = {name: file[name].astype(np.float32) for name in names.split()}
    for name in splits:
        split = Split(*(np.flatnonzero(file[name] == part) for part in Split._fields))
        yield from (Task(inputs, file["label"], split, seed, file[group]) for seed in _SEEDS)


def _random(
    inputs: Mapping[str, np.ndarray], labels: np.ndarray, share: float, count: int = 3
) -> Iterator[Task]:
    """Each split has a seed of its own."""
    strata = np.zeros(len(labels)) if labels.dtype.kind == "f" else labels
    for seed in range(count):
        train, test = hold_out(np.arange(len(labels)), strata, share, seed)
        yield Task(inputs, labels, Split(train, test=test), seed)


def _views(path: Path, names: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    file = np.load(path)
    return {name: file[name].astype(np.float32) for name in names.split()}, file["label"]


def _mice(folder: Path) -> Iterator[Task]:
    """Ten shuffles of three folds by mouse. Empty cells get the training rows' means."""
    table = pd.read_csv(folder / "tables/mice.csv.gz", sep=";", decimal=",")
    proteins, labels = table.filter(regex="_N$"), table.Genotype.factorize(sort=True)[0]
    groups, first = table.MouseID.str.partition("_")[0].factorize()[0], proteins.columns.str.startswith("p")
    for seed in range(10):
        for split in cross_validation(labels, True, groups, 3, seed):
            x = proteins.fillna(proteins.iloc[split.train].mean()).to_numpy(np.float32)
            yield Task({"p": x[:, first], "rest": x[:, ~first]}, labels, split, seed, groups)


def _columns(load: Callable[..., Any], edges: list[int]) -> Iterator[Task]:
    x, y = load(return_X_y=True)
    return _random({str(m): part for m, part in enumerate(np.split(x, edges, axis=1))}, y, 0.3)


def _adult(folder: Path) -> Iterator[Task]:
    """6,000 people: their numbers, which have heavy tails, and their categories."""
    table = pd.read_csv(folder / "adult/adult.data.gz", header=None).sample(6000, random_state=0)
    labels, numbers = table.pop(14).factorize(sort=True)[0], table.select_dtypes("number")
    inputs = {"numbers": numbers, "categories": pd.get_dummies(table.drop(columns=numbers.columns))}
    return _random({name: x.to_numpy(np.float32) for name, x in inputs.items()}, labels, 0.5)


def _cells(folder: Path) -> Iterator[Task]:
    """250 training cells, and the first 600 genes in two halves."""
    file = np.load(folder / "pairs/pbmc.npz")
    return _random({"a": file["x"][:, :300], "b": file["x"][:, 300:600]}, file["group"], 1 - 250 / 1190)


_MFEAT = "mfeat/uci_mfeat.npz", "fou fac kar pix zer mor"
_FOLDS = [f"split_fold{fold}" for fold in range(5)]

MAIN: dict[str, Callable[[Path], Iterator[Task]]] = {
    "ravdess": lambda at: _published(at / "multimodal/ravdess.npz", "audio face", _FOLDS, "actor"),
    "utd_mhad": lambda at: _published(
        at / "multimodal/utd_mhad.npz", "accel gyro skeleton depth", ["split"], "subject"
    ),
    "av_digits": lambda at: _published(
        at / "multimodal/av_digits.npz", "audio image", ["split_speaker"], "speaker"
    ),
    "scene15": lambda at: _random(*_views(at / "multimodal/scene15.npz", "view1 view2 view3"), 0.2, 10),
    "mice": _mice,
    "mosi": lambda at: _published(
        at / "mosi/mosi_utterance.npz", "text_glove audio vision", ["split_safe"], "video_id"
    ),
}
OTHERS: dict[str, Callable[[Path], Iterator[Task]]] = {
    "mfeat": lambda at: _random(*_views(at / _MFEAT[0], _MFEAT[1]), 0.5),
    "mfeat_250": lambda at: _random(*_views(at / _MFEAT[0], _MFEAT[1]), 0.875),
    "cells_250": _cells,
    "adult": _adult,
    "cancer": lambda _: _columns(datasets.load_breast_cancer, [10, 20]),
    "digits": lambda _: _columns(datasets.load_digits, [32]),
    "wine": lambda _: _columns(datasets.load_wine, [4, 9]),
}
