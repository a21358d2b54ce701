"""Prepares tables. Each function takes the downloaded files, and the paths to write."""

import gzip
import shutil
from pathlib import Path

import pandas as pd


def copied(sources: list[Path], *targets: Path) -> None:
    for source, target in zip(sources, targets, strict=True):
        shutil.copyfile(source, target)


def compressed(sources: list[Path], *targets: Path) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.write_bytes(gzip.compress(source.read_bytes()))


def _write(table: pd.DataFrame, label: str, target: Path) -> None:
    """The label comes last."""
    table[[*table.columns.drop(label), label]].to_csv(target, index=False)


def california(sources: list[Path], target: Path) -> None:
    _write(pd.read_csv(sources[0]), "median_house_value", target)


def diamonds(sources: list[Path], target: Path) -> None:
    _write(pd.read_csv(sources[0]).sample(15_000, random_state=0).astype({"price": float}), "price", target)


def shoppers(sources: list[Path], target: Path) -> None:
    """Leaves out repeated and unlabelled rows."""
    visits = pd.read_csv(sources[0]).dropna(subset="Revenue").drop_duplicates()
    _write(visits.astype({"Weekend": float, "Revenue": int}), "Revenue", target)
