"""The pictures of `nested-vae`'s reports."""

import importlib.util
import math
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from experiments.harness.plots import against_folds
from experiments.harness.study import Picture
from fit_jax.plots import ScorePanel, panels, scores_figure
from nested_vae_jax.plots import maps_figure
from nested_vae_jax.scores import maps
from nested_vae_jax.scores.metrics import change_threshold

UMAP_POINTS = 1500
_DECODINGS = {
    "reconstruction": "Inputs that were not trained on, and each method's reconstruction of them.",
    "shared": "What the shared code alone decodes to: a method's guess at the partner of the input on top.",
}


def before_and_after(
    points: Mapping[str, np.ndarray], colourings: Mapping[str, maps.Labels], run: str
) -> Picture:
    """`run` names the model whose codes are mapped."""
    caption = (
        f"Maps of {len(points['After']):,} held-out rows, before and after {run} encodes them. Similar rows "
        "lie close together. In a good code, the colours of what should be kept lie apart, and those of what "
        "should be forgotten are mixed."
    )
    if any(labels.are_small_groups for labels in colourings.values()):
        caption += " A line joins the rows of each group, so short lines are good."
    return Picture("before_and_after", caption, maps_figure(points, colourings))


def kept_and_forgotten(scored: Collection[ScorePanel], controls: Collection[str]) -> Picture:
    caption = (
        "Each method's score on held-out rows. A point is the mean of the seeds, and its line is their "
        "range. The grey methods are simple controls."
    )
    if any(panel.metric.chance is not None for panel in scored):
        caption += " A dashed line is chance."
    return Picture("kept_and_forgotten", caption, scores_figure(scored, controls))


def _legend(axis: Axes, names: Sequence[str]) -> None:
    """The names are set afterwards, since Matplotlib would drop one that starts with an underscore."""
    dots = [axis.scatter([], [], c=f"C{value}", s=20, label="dot") for value in range(len(names))]
    legend = axis.legend(handles=dots, loc="center left", bbox_to_anchor=(1, 0.5), handletextpad=0)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def umap(codes: Mapping[str, np.ndarray], labels: Sequence[tuple[np.ndarray, Sequence[str]]]) -> Picture:
    """Draws a row per method, and a column for each of the `labels`, given with their names."""
    if importlib.util.find_spec("umap") is None:
        hint = "For a UMAP of every method's codes too, `pip install umap-learn` and run the command again."
        return Picture("umap", hint, None)
    # UMAP warns of its threads, and of well separated clusters.
    with warnings.catch_warnings(action="ignore"):
        from umap import UMAP

        figure, axes = panels(2 * len(codes), columns=2, size=(4.6, 3.2))
        for row, (method, values) in enumerate(codes.items()):
            # Equal codes would be a graph of islands, so each distinct code is laid out once.
            distinct, index = np.unique(values, axis=0, return_inverse=True)
            few = len(distinct) < 4
            layout = UMAP(min(15, len(distinct) - 1), init="random", random_state=0)
            points = (np.eye(3, 2) if few else layout.fit_transform(distinct))[index.ravel()]
            x, y = maps.jittered(points).T
            for axis, kind, (label, names) in zip(axes[2 * row :], ("class", "domain"), labels, strict=False):
                axis.scatter(
                    x, y, c=[f"C{value}" if value >= 0 else "grey" for value in label], s=4, linewidths=0
                )
                axis.set(title=f"{method}, by {kind}", xticks=[], yticks=[])
                if names:
                    _legend(axis, names[:10])
    caption = "UMAP of unseen inputs' codes, jittered. A good code parts the classes and mixes the domains."
    return Picture("umap", caption, figure)


def decodings(inputs: np.ndarray, decoded: Mapping[str, Mapping[str, ArrayLike]]) -> Iterator[Picture]:
    """`inputs` are images in [0, 1]. `decoded` holds each method's decodings of them, by kind."""
    for kind, caption in _DECODINGS.items():
        rows = {method: np.asarray(kinds[kind]) for method, kinds in decoded.items() if kind in kinds}
        if rows:
            rows = {"input": inputs} | rows
            figure, axes = panels(len(rows), columns=1, size=(9, 0.95))
            for axis, (name, images) in zip(axes, rows.items(), strict=True):
                axis.imshow(np.hstack(list(images)), cmap="gray", vmin=0, vmax=1)
                axis.set(xticks=[], yticks=[])
                axis.set_ylabel(name, rotation=0, ha="right", va="center")
            yield Picture(kind, caption, figure, shows_images=True)


def changes(pairs: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Picture:
    """`pairs` holds each method's distances, and whether the class changed."""
    figure, axes = panels(len(pairs), size=(3.2, 2.6))
    for axis, (method, (distances, changed)) in zip(axes, pairs.items(), strict=True):
        bins = np.linspace(0, max(float(distances.max()), 1e-6), 41).tolist()
        axis.hist(distances[~changed], bins, alpha=0.6, label="same class")
        axis.hist(distances[changed], bins, alpha=0.6, label="changed")
        axis.axvline(change_threshold(distances), color="black", linestyle="--", linewidth=1, label="2-means")
        axis.set(title=method, xlabel="distance between codes", ylabel="pairs")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    caption = "Change detection: pairs beyond the dashed line count as changed."
    return Picture("change_detection", caption, figure)


def race_mix(results: pd.DataFrame, metrics: Mapping[str, str]) -> Picture:
    """`metrics` names the AU-ROC of each race."""
    figure, axes = panels(len(metrics), sharey=True)
    for axis, (race, metric) in zip(axes, metrics.items(), strict=True):
        against_folds(axis, results, metric, "white")
        axis.set(title=f"{race.capitalize()} faces", xlabel="Share of white faces in training")
        axis.set_ylabel("Area under the ROC curve for sex\nhigher is better, chance is 0.5")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    caption = "How well the sex is read as the training mix changes: the mean and deviation over seeds."
    return Picture("race_mix", caption, figure)


def trade_off(results: pd.DataFrame, authors: Mapping[str, float]) -> Picture:
    """`authors` holds their figures for the metrics of income and of sex, in that order."""
    figure, (axis,) = panels(1, size=(7.5, 4.6))
    income, sex = authors
    means = results.pivot_table("value", ["method", "setting"], "metric", sort=False)
    for method, points in means.groupby("method", sort=False):
        axis.plot(points[sex], points[income], marker="o", label=method)
        labelled = (math.inf, math.inf)
        for (_, setting), point in points.iterrows():
            place = (point[sex], point[income])
            if setting != "all" and math.dist(place, labelled) > 0.012:
                values = ", ".join(part.partition("=")[2] for part in setting.split(";"))
                axis.annotate(values, place, (5, -11), textcoords="offset points", fontsize=8)
                labelled = place
    swept = ", ".join(part.partition("=")[0] for part in results.setting.iloc[0].split(";") if "=" in part)
    axis.plot(authors[sex], authors[income], "k*", markersize=12, label="the authors' nested code")
    axis.set_xlabel("Balanced accuracy for sex: lower is better, chance is 0.5")
    axis.set_ylabel("Balanced accuracy for income: higher is better")
    axis.set_title(f"Points are labelled with {swept}" if swept else "")
    axis.legend()
    caption = "What each code keeps and forgets, on average. A list, as in --plus_resolution=0,2, is a curve."
    return Picture("trade_off", caption, figure)
