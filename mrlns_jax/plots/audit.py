"""The picture of an audit: necessity against sufficiency."""

import itertools
import re

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fit_jax.plots import GREY, WIDTH, legend_below, panels, shortened, style
from mrlns_jax.audit.modalities import NECESSARY, SUFFICIENT

_COLUMNS = [f"{name}{end}" for name in ("necessity", "sufficiency") for end in ("", "_low", "_high")]
_MARKERS = "osD^vPX"


@style()
def plot_audit(audit: pd.DataFrame) -> Figure:
    """Draws each modality's necessity against its sufficiency, with their 95% intervals.

    A modality is necessary if it lies clearly above the horizontal dashed line, and sufficient if it lies
    clearly to the right of the vertical one. The legend gives each verdict in words. The lines are left out
    if the modalities are judged on different rows, since each then has lines of its own.

    Args:
        audit: The DataFrame that `audit_modalities` returns, or some of its rows.

    Returns:
        A Matplotlib figure. A notebook displays it, and its `savefig` method writes it to a file.

    Examples:
        >>> import numpy as np
        >>> from sklearn.linear_model import LogisticRegression
        >>> from mrlns_jax import audit_modalities, plot_audit
        >>> signal, noise = np.random.default_rng(0).normal(size=(2, 200, 1))
        >>> X, y = {"signal": signal, "noise": noise}, signal[:, 0] > 0
        >>> figure = plot_audit(audit_modalities(LogisticRegression(), X, y, random_state=0))
        >>> [text.get_text() for text in figure.legends[0].get_texts()]
        ['signal: necessary and sufficient', 'noise: neither necessary nor sufficient']
    """
    if not (isinstance(audit, pd.DataFrame) and {*_COLUMNS, "gain", "verdict"} <= set(audit) and len(audit)):
        raise ValueError(
            "plot_audit needs the DataFrame that audit_modalities returns, with all its columns."
        )
    figure, (axis,) = panels(1, size=(WIDTH, 3.2 + 0.2 * len(audit)))
    points, names = [], []
    for index, (marker, (name, row)) in enumerate(zip(itertools.cycle(_MARKERS), audit.iterrows())):
        colour, x, y = f"C{index}", row.sufficiency, row.necessity
        axis.plot([row.sufficiency_low, row.sufficiency_high], [y, y], color=colour, alpha=0.6)
        axis.plot([x, x], [row.necessity_low, row.necessity_high], color=colour, alpha=0.6)
        points += axis.plot(x, y, marker, color=colour, zorder=3, label=str(name))
        names.append(f"{shortened(name)}: {re.sub(r':.*| [(].*[)]', '', row.verdict)}")
    if not audit.verdict.str.startswith("no verdict").all() and audit.gain.nunique() == 1:
        _draw_thresholds(axis, audit.gain.iloc[0])
    axis.set(
        title="Which modalities matter",
        xlabel="Sufficiency: the gain from this modality alone",
        ylabel="Necessity: the gain lost without it",
    )
    axis.locator_params(nbins=6)
    legend_below(figure, points, names, columns=1)
    return figure


def _draw_thresholds(axis: Axes, gain: float) -> None:
    """Draws the lines that decide the verdicts, and leaves room for all four regions between them."""
    axis.update_datalim([(0, 0), (1.1 * gain, 0.5 * gain)])
    axis.axhline(NECESSARY * gain, color=GREY, linestyle="--", linewidth=1, zorder=0)
    axis.axvline(SUFFICIENT * gain, color=GREY, linestyle="--", linewidth=1, zorder=0)
    axis.margins(0.06, 0.12)
    for words, place, coordinates, offset in (
        ("↑ necessary", (0, NECESSARY * gain), axis.get_yaxis_transform(), (4, 3)),
        ("sufficient →", (SUFFICIENT * gain, 1), axis.get_xaxis_transform(), (3, -8)),
    ):
        axis.annotate(words, place, offset, coordinates, "offset points", color=GREY)
