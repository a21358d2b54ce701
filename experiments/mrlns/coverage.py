"""The report's table of how often the intervals or the sets of `mrlns_plus` hold the test rows' labels."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from experiments.harness.study import ReportTable
from fit_jax.data.dataset import Dataset
from fit_jax.fitted import Fitted
from fit_jax.metric import rounded
from mrlns_jax.experts.table import NoModalityWarning
from mrlns_jax.plus.model import Plus

_COVERAGE, _MOST_ROWS = 0.9, 2000
_CAPTION = (
    "The share of test rows whose {kind} holds the label, which should be near 0.9, and the mean {size}. "
    "--mode=predict writes them with --coverage=0.9."
)


def _without(data: Dataset, name: str) -> Dataset:
    hidden = data.inputs[name]._replace(present=np.zeros(len(data), bool))
    return replace(data, inputs={**data.inputs, name: hidden})


def _scored(fitted: Fitted, data: Dataset) -> np.ndarray:
    """Returns N×2: whether each test row's region holds its label, and its size."""
    rows, target = (
        np.random.default_rng(0).permutation(data.split.test)[:_MOST_ROWS],
        fitted.model.problem.target,
    )
    with warnings.catch_warnings(action="ignore", category=NoModalityWarning):
        found = fitted.model.regions(fitted.weights, data, rows, _COVERAGE)
    labels = target.numbers(data.labels[rows])
    if target.names:
        return np.column_stack([found[np.arange(len(rows)), labels], found.sum(axis=1)])
    return np.column_stack([(found[:, 0] <= labels) & (labels <= found[:, 1]), found[:, 1] - found[:, 0]])


def coverage_tables(runs: Sequence[tuple[Fitted, Dataset]]) -> list[ReportTable]:
    """Pools one seed's runs over the folds: the rows as they are, and without each modality."""
    if not (runs and isinstance(runs[0][0].model, Plus)):
        return []
    names, classes = list(runs[0][1].inputs), runs[0][0].model.problem.target.names
    kind, size = ("set", "number of classes") if classes else ("interval", "width")
    lines = []
    for name in [None, *names] if len(names) > 1 else [None]:
        parts = [_scored(fitted, data if name is None else _without(data, name)) for fitted, data in runs]
        covered, mean_size = np.concatenate(parts).mean(axis=0)
        rows = "as they are" if name is None else f"without '{name}'"
        lines.append({"test rows": rows, "coverage": rounded(covered), size: rounded(mean_size)})
    title = f"Coverage of the 90% {kind}s"
    return [ReportTable(title, pd.DataFrame(lines), _CAPTION.format(kind=kind, size=size))]
