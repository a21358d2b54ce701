"""The grid that every picture is drawn on, and the loss curves that every report has."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import same_color
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from experiments.harness.study import Picture
from sweep_jax import Result

_MOST_CURVES = 12
_LIGHT = "0.88"


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.2, 2.5), sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """Makes `count` axes of `size` inches each. Without pyplot, it needs no display and keeps no state."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((size[0] * columns, size[1] * rows + 0.3), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
    for axis in axes[count:]:
        axis.remove()
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes[:count]


def darken(figure: Figure) -> Figure:
    """Turns a drawn figure's black into a light grey, for a dark page."""
    for axis in figure.axes:
        axis.tick_params(colors=_LIGHT)
        axis.spines[:].set_color(_LIGHT)
    for artist in figure.findobj(lambda artist: isinstance(artist, Text | Line2D)):
        if same_color(artist.get_color(), "black"):  # type: ignore[attr-defined]
            artist.set(color=_LIGHT)
    return figure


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
        shown = runs[:_MOST_CURVES]
        figure, axes = panels(len(shown[0].history), columns=5, size=(2.3, 1.9))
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
