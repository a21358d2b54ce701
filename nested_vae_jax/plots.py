"""The picture of a fitted model: the data before and after, and what is kept against what is forgotten."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fit_jax.data.forms import row_count
from fit_jax.metric import Metric
from fit_jax.plots import WIDTH, NotebookFigure, ScorePanel, draw_score_panels, style
from nested_vae_jax.estimator import NestedVAE
from nested_vae_jax.inputs import labels
from nested_vae_jax.inputs.registry import Registry
from nested_vae_jax.scores import maps

_BEFORE, _AFTER = "before (PCA)", "after (code)"


@style()
def plot_codes(model: NestedVAE, X: Any, groups: Any = None, domains: Any = None) -> Figure:
    """Draws the data before and after a fitted model encodes it, and what the code keeps and forgets.

    On the left are t-SNE maps of 600 rows at most, coloured by group and by domain. A good code separates
    the groups and mixes the domains. If the groups are pairs, a line joins the members of each. On the right
    are the scores of `model.audit`, for the code and for as many principal components of the inputs.

    Args:
        model: A fitted `NestedVAE`.
        X: Rows that the model was not trained on, in the form that it was fitted on.
        groups: What the code should keep: a label for each row, or the name of an AnnData's `obs` column.
            The model need not have been fitted with them.
        domains: What the code should forget, in any form that `fit` takes. With neither groups nor domains,
            the maps have one colour and there are no scores.

    Returns:
        A Matplotlib figure. A notebook displays it, and its `savefig` method writes it to a file.

    Examples:
        >>> import numpy as np
        >>> from nested_vae_jax import NestedVAE, plot_codes
        >>> rng = np.random.default_rng(0)
        >>> kind, batch = rng.integers(2, size=(2, 240))
        >>> X = 6 * np.c_[kind, batch] + rng.normal(size=(240, 2))
        >>> model = NestedVAE("linear").fit(X[:200], kind[:200], batch[:200])
        >>> figure = plot_codes(model, X[200:], domains=batch[200:])
        >>> [axis.get_title("left") for axis in figure.axes]
        ['Before, by domain', 'After, by domain', 'To forget: the domain']
    """
    if not isinstance(model, NestedVAE):
        raise ValueError(f"plot_codes needs a fitted NestedVAE, not {type(model).__name__}.")
    x = model._checked(X)
    count, fitted, labelled = row_count(x), model._fitted, {}
    if groups is not None:
        numbers = model._groups(X, count, groups)
        labelled["group"] = maps.Labels(numbers, _names(labels.labels_of(X, "groups", groups), numbers))
    if domains is not None:
        labelled["domain"] = maps.Labels(
            *labels.named_domains(labels.labels_of(X, "domains", domains), count)
        )
    rows = maps.mapped_rows(np.arange(count), labelled["group"].numbers if "group" in labelled else None)
    known = None if domains is None else Registry.of(fitted).numbers(*labelled["domain"])
    (encoded,) = fitted.encode({"X": x}).values
    points = maps.before_and_after(encoded, rows, fitted.model.codes_in(fitted.weights, encoded, rows, known))
    colourings = {kind: own._replace(numbers=own.numbers[rows]) for kind, own in labelled.items()}
    if not colourings:
        return maps_figure(points, colourings)
    scored = _score_panels(model.audit(X, groups, domains))
    figure = NotebookFigure(maps.WIDTH + WIDTH, maps.maps_height(colourings))
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[maps.WIDTH, WIDTH]).flat
    maps.draw_maps(left, points, colourings)
    draw_score_panels(right, scored, [_BEFORE])
    return figure


@style()
def maps_figure(points: Mapping[str, np.ndarray], colourings: Mapping[str, maps.Labels]) -> Figure:
    """Returns the left half of `plot_codes` on its own."""
    figure = NotebookFigure(maps.WIDTH, maps.maps_height(colourings))
    maps.draw_maps(figure, points, colourings)
    return figure


def _score_panels(audit: pd.DataFrame) -> list[ScorePanel]:
    """Groups that are too small for a classifier, such as pairs, are judged by the nearest neighbour."""
    kept = "group_accuracy" if "group_accuracy" in audit.index else "retrieval_accuracy"
    known = {
        "group_accuracy": ("To keep: the group", Metric("Balanced accuracy of a random forest")),
        "retrieval_accuracy": ("To keep: the group", Metric("Nearest row is of the same group")),
        "domain_accuracy": ("To forget: the domain", Metric("Balanced accuracy of a random forest", "lower")),
    }
    found = []
    for name in audit.index.intersection([kept, "domain_accuracy"]):
        (title, metric), row = known[name], audit.loc[name]
        scores = {_BEFORE: (row["pca"], np.nan, np.nan), _AFTER: (row["code"], np.nan, np.nan)}
        found.append(ScorePanel(title, metric._replace(chance=row["chance"]), scores))
    return found


def _names(given: Any, numbers: np.ndarray) -> list[str]:
    """Returns the label of each number."""
    distinct, firsts = np.unique(numbers, return_index=True)
    names = dict(zip(distinct, map(str, np.array(given, object).ravel()[firsts]), strict=True))
    return [names.get(number, "") for number in range(numbers.max() + 1)]
