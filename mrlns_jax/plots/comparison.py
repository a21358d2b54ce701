"""The picture of several models' scores, with their intervals."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.utils import check_consistent_length

from fit_jax.data import arrays
from fit_jax.metric import Metric
from fit_jax.plots import WIDTH, draw_scores, panels, scores_height, style
from mrlns_jax.audit.intervals import mean_of_rows
from mrlns_jax.estimators.base import MRLNSEstimator
from mrlns_jax.family import CONTROLS
from mrlns_jax.plots.scoring import classifies, inputs_for, main_metric, per_row, row_scores


def plot_comparison(models: Mapping[str, Any], X: Any, y: Any, *, groups: Any = None) -> Figure:
    """Draws the held-out score of each model, with a 95% interval, beside the chance level.

    The score is the accuracy of classifiers, or the mean absolute error of regressors. Chance is the score
    of the best constant prediction. The controls (`constant`, `linear`, `late` and `trees`) are grey. An
    interval covers the sampling of the held-out rows, by a jackknife, but not that of the training rows.

    Args:
        models: Fitted classifiers, or fitted regressors, by the names to show. They may be ours or any of
            scikit-learn's. If X is a dictionary, one that is not ours gets its modalities side by side.
        X: Rows that no model was trained on, in the form that the models were fitted on.
        y: The label of each row.
        groups: A label for each row, such as its speaker. With it, the intervals are over groups.

    Returns:
        A Matplotlib figure. A notebook displays it, and its `savefig` method writes it to a file.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> from mrlns_jax import MRLNSClassifier, plot_comparison
        >>> X, y = load_wine(return_X_y=True)
        >>> train, test = ({"first": X[i::2, :6], "second": X[i::2, 6:]} for i in (0, 1))
        >>> models = {name: MRLNSClassifier(name).fit(train, y[::2]) for name in ("linear", "constant")}
        >>> figure = plot_comparison(models, test, y[1::2])
        >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
        ['linear', 'constant']
    """
    if not (isinstance(models, Mapping) and models):
        raise ValueError("models must be a dictionary from names to fitted estimators, with one at least.")
    classes, *others = {classifies(model) for model in models.values()}
    if others:
        raise ValueError("models has both classifiers and regressors, whose scores cannot be compared.")
    labels = per_row(X, "y", y)
    units = np.arange(len(labels))
    if groups is not None:
        units = arrays.numbered("groups", per_row(X, "groups", groups), labels)
    key, scores = "accuracy" if classes else "mae", {}
    for name, model in models.items():
        guess = np.ravel(model.predict(inputs_for(model, X)))
        check_consistent_length(guess, labels)
        scores[str(name)] = mean_of_rows(key, [row_scores(guess, labels, classes)], units).bounded(key)
    controls = [
        str(name) for name, m in models.items() if isinstance(m, MRLNSEstimator) and m.method in CONTROLS
    ]
    return comparison_figure(scores, main_metric(labels, classes), controls)


@style()
def comparison_figure(
    scores: Mapping[str, tuple[float, float, float]], metric: Metric, controls: Collection[str]
) -> Figure:
    """Draws each method's score with its limits, in the given order."""
    figure, (axis,) = panels(1, size=(WIDTH, scores_height(scores)))
    draw_scores(axis, scores, metric, controls)
    axis.set_title("Held-out score, with 95% interval")
    return figure
