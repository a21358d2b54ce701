"""Compares `mrlns_plus` with other methods on real data. docs/mrlns-plus.md has the tables and the protocol.

Usage: python -m experiments.benchmarks.multimodal TABLE DATA_FOLDER SCORES.csv [NAME ...]. TABLE is `main`,
`others` or `ablation`. Names of data sets or methods narrow it. Fits that SCORES.csv has are not repeated.
"""

import sys
import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from experiments.benchmarks.multimodal_data import MAIN, OTHERS, Task
from experiments.harness import machine
from experiments.mrlns.scorer import Scorer, under_each_condition
from fit_jax.data.dataset import Dataset
from fit_jax.data.splits import cross_validation
from fit_jax.model import Trial, Weights
from mrlns_jax import MRLNSClassifier, MRLNSRegressor
from mrlns_jax.training.predictor import Predictor
from sweep_jax.blocks import take

_COLUMNS = ["data", "method", "task", "seed", "metric", "value"]
_SHOWN = ["accuracy", "accuracy_missing", "accuracy_conflict", "auc", "log_loss", "mae"]
_SLOW = ("mrlns", "net")  # They get three seeds, even where the others get ten.
_ABLATIONS: dict[str, dict[str, Any]] = {
    "networks_alone": {"plus_experts": ("networks",)},
    "no_networks": {"plus_experts": ("linear", "kernel", "boosting")},
    "no_boosting": {"plus_experts": ("networks", "linear", "kernel")},
    "with_trees": {"plus_experts": ("networks", "linear", "kernel", "trees", "boosting")},
    "equal_weights": {"plus_fusion": "equal"},
    "no_conflict": {"plus_conflict": False},
}
_TABLES = {
    "main": (MAIN, ["mrlns_plus", "mrlns", "net", "linear", "late", "trees", "boosting", "constant"]),
    "others": (OTHERS, ["mrlns_plus", "linear", "late", "trees", "boosting", "svm"]),
    "ablation": ({name: MAIN[name] for name in ("ravdess", "utd_mhad", "mosi")}, ["mrlns_plus", *_ABLATIONS]),
}


class _SupportVectors(Predictor):
    """An SVM on the joined columns, tuned on five folds. Only its accuracies mean anything."""

    def fit(self, trial: Trial, results: Any) -> Weights:
        data, rows = trial.data, trial.data.split.train
        labels, x = self.problem.target.numbers(data.labels[rows]), self._joined(data, rows)
        folds = [(train, test) for train, _, test in cross_validation(labels, True, None, 5)]
        grid = {"C": [0.3, 1, 10, 100], "gamma": np.array([0.1, 0.3, 1, 3]) / x.shape[1]}
        return GridSearchCV(SVC(), grid, cv=folds).fit(x, labels), {}

    def outputs(self, weights: Weights, data: Dataset, rows: np.ndarray) -> np.ndarray:
        guess, classes = weights[0].predict(self._joined(data, rows)), self.problem.target.classes
        return np.eye(classes)[guess] if classes else guess - 0.5

    def _joined(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        return np.hstack([x.reshape(len(x), -1) for x in take(data.values, rows)])


def scores(method: str, task: Task) -> Mapping[str, float]:
    """Fits an estimator with its defaults, and scores it as `--experiment=custom` would."""
    (train, valid, _), classes = task.split, task.labels.dtype.kind != "f"
    name = "mrlns_plus" if method in _ABLATIONS else "constant" if method == "svm" else method
    kind = MRLNSClassifier if classes else MRLNSRegressor
    model = kind(name, settings=_ABLATIONS.get(method), random_state=task.seed)
    known = {} if task.groups is None else {"groups": task.groups[train]}
    known |= {"X_val": take(task.inputs, valid), "y_val": task.labels[valid]} if len(valid) else {}
    began = time.process_time()
    model.fit({m: x[train] for m, x in task.inputs.items()}, task.labels[train], **known)
    fitted, data = model._fitted, replace(model._encoded(task.inputs), split=task.split, labels=task.labels)
    if method == "svm":
        svm = _SupportVectors(method, {}, fitted.model.problem)
        fitted = replace(fitted, model=svm, weights=svm.fit(Trial(method, task.seed, svm, data), ()))
    seconds, target = time.process_time() - began, fitted.model.problem.target
    truth = target.numbers(task.labels)
    predicted = under_each_condition(fitted, data, task.seed)
    found = Scorer(target.names, truth, len(task.inputs)).scores(predicted, truth[task.split.test])
    return {name: found[name] for name in _SHOWN[: 3 if method == "svm" else None] if name in found} | {
        "cpu_seconds": seconds
    }


def summary(results: pd.DataFrame) -> str:
    """A cell is the mean and the standard deviation over the seeds, of a seed's mean over its splits."""
    by_seed = results.groupby(["data", "method", "metric", "seed"], sort=False).value.mean()
    cells = by_seed.groupby(["data", "method", "metric"], sort=False).agg(
        lambda x: f"{x.mean():.3f} ± {x.std():.3f}"
    )
    order = pd.MultiIndex.from_frame(results[["data", "method"]].drop_duplicates())
    table = cells.unstack().reindex(order, columns=[*_SHOWN, "cpu_seconds"]).dropna(axis=1, how="all")
    return table.fillna("").reset_index().to_markdown(index=False)


def main(table: str, folder: str, file: str, *wanted: str) -> None:
    sets, methods = ([name for name in names if name in wanted] or list(names) for names in _TABLES[table])
    if not Path(file).exists():
        pd.DataFrame(columns=_COLUMNS).to_csv(file, index=False)
    for name in sets:
        try:
            tasks = list(_TABLES[table][0][name](Path(folder)))
        except FileNotFoundError as error:
            print(f"Skipping {name}, as there is no {error.filename}.", file=sys.stderr)
            continue
        for method in methods:
            for number, task in enumerate(tasks):
                if method in _SLOW and task.seed > 2:
                    continue
                if pd.read_csv(file).query("data == @name and method == @method and task == @number").empty:
                    lines = [
                        (name, method, number, task.seed, *each) for each in scores(method, task).items()
                    ]
                    pd.DataFrame(lines).to_csv(file, mode="a", header=False, index=False)
            jax.clear_caches()
    order = pd.MultiIndex.from_product([sets, methods], names=["data", "method"]).to_frame(index=False)
    results = order.merge(pd.read_csv(file))
    print(summary(results) if len(results) else "There are no results.")


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[1] not in _TABLES:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", UserWarning)
    machine.keep_compiled_programs()
    main(*sys.argv[1:])
