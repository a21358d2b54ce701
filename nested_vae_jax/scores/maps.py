"""Maps of rows in two dimensions, before and after they are encoded, coloured by their labels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from fit_jax.plots import legend_below, shortened
from nested_vae_jax.pairs.components import fit_components, projected, subsample
from nested_vae_jax.scores.probes import are_classes

WIDTH = 5.0  # inches

_MAX_POINTS, _MIN_FOR_TSNE, _COMPONENTS = 600, 50, 30
_TAB20 = mpl.colormaps["tab20"](np.arange(20))
_COLOURS = np.concatenate([_TAB20[::2], _TAB20[1::2]])  # The ten strong colours come first.
_UNLABELLED = (0.8, 0.8, 0.8, 1.0)
_LEGEND_CHARACTERS = 72  # on one line


class Labels(NamedTuple):
    """Each row's number, which is −1 if it is unlabelled, and the name of each number."""

    numbers: np.ndarray
    names: Sequence[str]

    @property
    def are_small_groups(self) -> bool:
        """Whether the labels mark pairs or the like, which colours alone cannot show."""
        return bool(self.numbers.min() >= 0) and not are_classes(self.numbers)


def mapped_rows(rows: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Returns a sample of the rows that is quick to map. Groups of a few rows, such as pairs, stay whole."""
    if groups is None or groups[rows].min() < 0 or are_classes(groups[rows]):
        return subsample(rows, _MAX_POINTS)
    turns = np.random.default_rng(0).random(groups.max() + 1)[groups[rows]]
    return np.sort(rows[np.argsort(turns, kind="stable")[:_MAX_POINTS]])


def before_and_after(x: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the points of those rows of the encoded inputs `x`, and of their `codes`, by title."""
    inputs = projected(fit_components(x, rows, _COMPONENTS), x, rows)
    return {"Before": _layout(inputs), "After": _layout(codes)}


def _layout(values: np.ndarray) -> np.ndarray:
    """Places rows in a plane by t-SNE, or by PCA if they are few. Equal rows are placed only once."""
    distinct, index = np.unique(values, axis=0, return_inverse=True)
    points = np.zeros((len(distinct), 2))
    if len(distinct) >= _MIN_FOR_TSNE and distinct.shape[1] > 2:
        with threadpool_limits(1):  # At this size threads gain nothing, and they stall on a busy machine.
            layout = TSNE(perplexity=min(30, len(distinct) / 4), max_iter=400, random_state=0)
            points = layout.fit_transform(distinct)
    elif len(distinct) > 1:
        width = min(2, distinct.shape[1])
        points[:, :width] = PCA(width, random_state=0).fit_transform(distinct)
    return jittered(points[index.ravel()])


def jittered(points: np.ndarray) -> np.ndarray:
    """Moves each point a little, so that equal ones do not hide each other."""
    return points + np.random.default_rng(0).normal(0, 0.004 * (np.ptp(points) or 1), points.shape)


def maps_height(colourings: Mapping[str, Labels]) -> float:
    """Returns the inches that `draw_maps` needs."""
    return sum(map(_row_height, colourings.values())) or 2.4


def _legend_entries(labels: Labels) -> tuple[dict[int, str], int]:
    """Returns the names to show by number, which is none if colours repeat, and the legend's columns."""
    present = np.unique(labels.numbers)
    if len(present) > len(_COLOURS):
        return {}, 1
    names = {number: shortened(labels.names[number]) if number >= 0 else "unlabelled" for number in present}
    return names, max(1, _LEGEND_CHARACTERS // (6 + max(map(len, names.values()))))


def _row_height(labels: Labels) -> float:
    names, columns = _legend_entries(labels)
    return 2.4 + 0.2 * -(-len(names) // columns)


def draw_maps(figure: FigureBase, points: Mapping[str, np.ndarray], colourings: Mapping[str, Labels]) -> None:
    """Draws a column for each set of `points`, and a row for each way to colour them. Both are by title."""
    if not colourings:
        for axis, (title, own) in zip(figure.subplots(1, len(points)), points.items(), strict=True):
            _draw_points(axis, own, "C0", title)
        return
    heights = [_row_height(labels) for labels in colourings.values()]
    rows = figure.subfigures(len(colourings), squeeze=False, height_ratios=heights).flat
    for row, (kind, labels) in zip(rows, colourings.items(), strict=True):
        ranks = np.unique(labels.numbers.clip(0), return_inverse=True)[1]
        colours = np.where(labels.numbers[:, None] < 0, _UNLABELLED, _COLOURS[ranks % len(_COLOURS)])
        axes = row.subplots(1, len(points), squeeze=False).flat
        for axis, (title, own) in zip(axes, points.items(), strict=True):
            _draw_points(axis, own, colours, f"{title}, by {shortened(kind, 20)}")
            if labels.are_small_groups:
                members = [own[labels.numbers == number] for number in np.unique(labels.numbers)]
                axis.add_collection(LineCollection(members, colors="0.6", linewidths=0.3, zorder=0))
        names, columns = _legend_entries(labels)
        if names:
            shades = (colours[np.argmax(labels.numbers == number)] for number in names)
            dots = [Line2D([], [], color=shade, marker="o", linestyle="") for shade in shades]
            legend_below(row, dots, list(names.values()), columns)


def _draw_points(axis: Axes, points: np.ndarray, colours: Any, title: str) -> None:
    """The points are shuffled, so that the last label in a sorted file does not cover the others."""
    order = np.random.default_rng(0).permutation(len(points))
    colours = colours if isinstance(colours, str) else colours[order]
    x, y = points[order].T
    axis.scatter(x, y, c=colours, s=np.clip(4000 / len(points), 7, 24), linewidths=0)
    axis.set(title=title, xticks=[], yticks=[])
    axis.spines[:].set(visible=True, color="0.8")
