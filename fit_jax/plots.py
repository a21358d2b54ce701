"""What the pictures of both methods share: the figure, its style, legends, and scores with intervals."""

import io
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.layout_engine import ConstrainedLayoutEngine

from fit_jax.metric import Metric, score_text

WIDTH = 4.4  # inches. A panel of this width is still legible on a phone.
GREY = "0.5"

_LONGEST_NAME, _ROW_CHARACTERS = 28, 24
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    # Names come from the user's data, so a dollar sign in one must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
}


def style() -> Any:
    """Returns the context, or decorator, that figures are made in. It restores the user's own settings."""
    return mpl.rc_context(_STYLE)


class NotebookFigure(Figure):
    """A figure that a notebook displays by itself. It needs no pyplot, so it leaves no global state."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), layout=ConstrainedLayoutEngine(w_pad=0.07, h_pad=0.07))

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (WIDTH, 3.4), sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """Returns a figure with `count` axes, of `size` inches each."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = NotebookFigure(size[0] * columns, size[1] * rows)
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
    for axis in axes[count:]:
        axis.remove()
    return figure, axes[:count]


def shortened(name: object, length: int = _LONGEST_NAME) -> str:
    """Returns a name on one line. A long one loses its middle, since names often differ at their ends."""
    text = " ".join(str(name).split())
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def legend_below(figure: FigureBase, handles: Sequence[Artist], names: Sequence[str], columns: int) -> None:
    """Adds a legend. Its names are set afterwards, as Matplotlib drops one that starts with an underscore."""
    legend = figure.legend(
        handles,
        ["name"] * len(names),
        loc="outside lower center",
        ncols=columns,
        handletextpad=0.2,
        columnspacing=0.8,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def scores_height(names: Collection[str]) -> float:
    """Returns the inches that `draw_scores` needs for rows of these names, some of which may wrap."""
    lines = max(len(textwrap.wrap(name, _ROW_CHARACTERS)) for name in names)
    return 1.0 + max(0.36, 0.08 + 0.16 * lines) * max(len(names), 2)


def draw_scores(
    axis: Axes,
    scores: Mapping[str, tuple[float, float, float]],
    metric: Metric,
    controls: Collection[str] = (),
) -> None:
    """Draws a row for each score, which is a value with its low and high limits. Those may be NaN.

    The `controls` are grey, and chance is a dashed line.
    """
    for row, (name, (value, low, high)) in enumerate(scores.items()):
        colour = GREY if name in controls else "C0"
        axis.plot([low, high], [row, row], color=colour, linewidth=2, alpha=0.6, solid_capstyle="butt")
        axis.plot(value, row, "o", color=colour, label=name)
        if np.isfinite(value):
            text = score_text(value)
            label = axis.annotate(text, (value, row), (0, 6), textcoords="offset points", ha="center", size=8)
            label.set_bbox({"color": axis.get_facecolor(), "pad": 0})  # It covers the line of chance.
    if metric.chance is not None:
        axis.axvline(metric.chance, color=GREY, linestyle="--", linewidth=1, zorder=0, label="chance")
    axis.set_yticks(range(len(scores)), [textwrap.fill(name, _ROW_CHARACTERS) for name in scores])
    axis.set(ylim=(len(scores) - 0.5, -0.8), xlabel=f"{metric.title}\n{metric.guide}")
    axis.margins(x=0.1)
    axis.locator_params(axis="x", nbins=5)
    axis.tick_params(axis="y", length=0)
    axis.spines["left"].set_visible(False)


class ScorePanel(NamedTuple):
    """One metric that runs up to 1, and the scores on it that `draw_scores` takes."""

    title: str
    metric: Metric
    scores: Mapping[str, tuple[float, float, float]]


def draw_score_panels(figure: FigureBase, scored: Collection[ScorePanel], controls: Collection[str]) -> None:
    """Draws the panels one above the other."""
    for axis, panel in zip(figure.subplots(len(scored), squeeze=False).flat, scored, strict=True):
        axis.update_datalim([(1, 0)])  # A scale that ends early would make a small difference look large.
        draw_scores(axis, panel.scores, panel.metric, controls)
        axis.set_title(panel.title)


@style()
def scores_figure(scored: Collection[ScorePanel], controls: Collection[str]) -> Figure:
    """Returns a figure that holds only those panels."""
    figure = NotebookFigure(WIDTH, sum(scores_height(panel.scores) for panel in scored))
    draw_score_panels(figure, scored, controls)
    return figure
