"""The picture of a choice of modalities: score against cost."""

import textwrap

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fit_jax.metric import Metric
from fit_jax.plots import GREY, WIDTH, legend_below, panels, shortened, style

_COLUMNS = {"modalities", "cost", "score", "score_low", "score_high", "recommended", "metric", "chance"}
_MAX_NAMES, _LINE = 5, 62


@style()
def plot_choice(sets: pd.DataFrame) -> Figure:
    """Draws the score of the best set of modalities at each cost, with its 95% interval.

    The recommended set is a star, and the legend names every set. An error is drawn without the minus sign
    that scikit-learn gives it.

    Args:
        sets: The DataFrame that `choose_modalities` returns, or some of its rows.

    Returns:
        A Matplotlib figure. A notebook displays it, and its `savefig` method writes it to a file.

    Examples:
        >>> import numpy as np
        >>> from sklearn.linear_model import LogisticRegression
        >>> from mrlns_jax import choose_modalities, plot_choice
        >>> signal, noise = np.random.default_rng(0).normal(size=(2, 200, 1))
        >>> X, y = {"signal": signal, "noise": noise}, signal[:, 0] > 0
        >>> figure = plot_choice(choose_modalities(LogisticRegression(), X, y, random_state=0))
        >>> [text.get_text() for text in figure.legends[0].get_texts()]
        ['A: signal (recommended)', 'B: signal, noise']
    """
    if not (isinstance(sets, pd.DataFrame) and set(sets) >= _COLUMNS and len(sets)):
        raise ValueError("plot_choice needs the DataFrame that choose_modalities returns, with its columns.")
    title = sets.metric.iloc[0].removeprefix("negative ")
    sign = 1 if title == sets.metric.iloc[0] else -1
    metric = Metric(
        title[0].upper() + title[1:], "higher" if sign > 0 else "lower", sign * sets.chance.iloc[0]
    )
    marks = [chr(ord("A") + place % 26) * (1 + place // 26) for place in range(len(sets))]
    names = [
        textwrap.fill(f"{mark}: {_named(row.modalities)}{' (recommended)' * row.recommended}", _LINE)
        for mark, (_, row) in zip(marks, sets.iterrows(), strict=True)
    ]
    figure, (axis,) = panels(1, size=(WIDTH, 3.0 + 0.2 * sum(name.count("\n") + 1 for name in names)))
    axis.plot(sets.cost, sign * sets.score, color="C0", alpha=0.3, linewidth=1)
    points = []
    for mark, (_, row) in zip(marks, sets.iterrows(), strict=True):
        colour, marker, size = ("C1", "*", 13) if row.recommended else ("C0", "o", 5)
        axis.plot([row.cost] * 2, [sign * row.score_low, sign * row.score_high], color=colour, alpha=0.6)
        points += axis.plot(row.cost, sign * row.score, marker, color=colour, markersize=size, zorder=3)
        axis.annotate(mark, (row.cost, sign * row.score), (5, -11 * sign - 2), textcoords="offset points")
    axis.axhline(sign * sets.chance.iloc[0], color=GREY, linestyle="--", linewidth=1, zorder=0)
    axis.update_datalim([(0, sign * sets.chance.iloc[0])])
    axis.set(title="Which set to keep", xlabel="Cost", ylabel=f"{metric.title}\n{metric.guide}")
    axis.margins(0.06, 0.08)
    axis.xaxis.set_major_locator(
        MaxNLocator(6, steps=[1, 2, 5, 10], integer=bool((sets.cost % 1 == 0).all()))
    )
    for each in (axis.xaxis, axis.yaxis):
        each.set_major_formatter(lambda value, _: f"{round(value, 12):,.10g}")
    legend_below(figure, points, names, columns=1)
    return figure


def _named(modalities: tuple[str, ...]) -> str:
    shown = modalities if len(modalities) <= _MAX_NAMES else modalities[: _MAX_NAMES - 1]
    more = f" and {len(modalities) - len(shown)} more" if len(shown) < len(modalities) else ""
    return ", ".join(map(shortened, shown)) + more
