"""The pictures of the run folder itself: a metric against the folds, and the loss curves."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from experiments.harness.study import Picture
from fit_jax.plots import panels
from sweep_jax import Result

_MAX_CURVES = 12


def against_folds(axis: Axes, results: pd.DataFrame, metric: str, fold: str) -> None:
    """Plots a metric's mean and deviation over seeds against `fold`, a line for each method and setting."""
    runs = results[results.metric == metric]
    parts = runs.setting.str.extract(f"{fold}=([^;]+);?(.*)")
    for line, values in runs.value.groupby((runs.method + " " + parts[1]).str.strip(), sort=False):
        points = values.groupby(parts[0].astype(float)).agg(["mean", "std"]).fillna(0)
        axis.errorbar(points.index, points["mean"], points["std"], marker=".", capsize=2, label=line)


def loss_curves(results: Mapping[str, Sequence[Result]]) -> list[Picture]:
    """Draws a picture for each method, with a panel per term and a line per run."""
    pictures = []
    for method, runs in results.items():
        shown = runs[:_MAX_CURVES]
        figure, axes = panels(len(shown[0].history), columns=5, size=(2.3, 2.0))
        for axis, term in zip(axes, sorted(shown[0].history, key=lambda term: term != "loss"), strict=True):
            for run in shown:
                values = run.history[term]
                marker = "." if len(values) < 3 else ""
                axis.plot(np.arange(len(values)) + 1, values, "C0", marker=marker, alpha=0.7, linewidth=1)
            axis.set(title=term, xlabel="epoch")
            axis.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        caption = f"Loss of {method} and its terms, in {len(shown)} of {len(runs)} runs."
        pictures.append(Picture(f"loss_{method}", caption, figure))
    return pictures
