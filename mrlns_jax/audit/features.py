"""Which features matter within each modality, judged on held-out rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.frames import Frames
from mrlns_jax.audit import views
from mrlns_jax.audit.calibration import Calibration, constant_losses
from mrlns_jax.audit.held_out import HeldOut
from mrlns_jax.audit.search import Subset
from mrlns_jax.audit.uncertainty import Interval
from mrlns_jax.audit.variants import donors

_MAX_FEATURES = 5000


def audit_features(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    modalities: Mapping[str, Any] | None = None,
    groups: Any = None,
    cv: Any = 5,
    random_state: Any = None,
) -> pd.DataFrame:
    """Computes the permutation importance of each feature within each modality, by cross-validation.

    A feature is a column of a table, or an entry of an array's last axis, such as one channel of a sequence.
    Its importance is how much the held-out loss grows when the feature is swapped for another row's, as a
    fraction of the loss of a constant prediction. Features that repeat each other share their importance.
    As in `audit_modalities`, predictions are recalibrated, and a modality is judged on the rows that have it.
    Each feature costs two predictions of every row, and there may be at most 5,000 features.

    Args:
        estimator: One of our estimators, or any scikit-learn classifier or regressor. It is cloned and
            refitted, as in `audit_modalities`.
        X: A dictionary with an array for each modality, or one table.
        y: The label of each row.
        modalities: If X is one table, a dictionary from each modality's name to its columns.
        groups: The group of each row, such as its patient. A group is never split between folds.
        cv: The number of folds, a scikit-learn splitter, or pairs of training and test row numbers.
        random_state: The seed of the folds and of the swaps, and of an estimator that has no seed of its own.

    Returns:
        A DataFrame indexed by modality and feature. `importance` is measured in the model of all modalities.
        `importance_alone` is measured in the model of the feature's own modality, where no other modality can
        make up for it. Each has a 95% confidence interval, in columns that end in `_low` and `_high`.

    Examples:
        >>> import numpy as np
        >>> from sklearn.linear_model import LogisticRegression
        >>> from mrlns_jax import audit_features
        >>> a, b = np.random.default_rng(0).normal(size=(2, 200, 3))
        >>> table = audit_features(LogisticRegression(), {"a": a, "b": b}, b[:, 2] > 0, random_state=0)
        >>> table.importance.idxmax() == ("b", 2)
        True
    """
    data = HeldOut(estimator, X, y, modalities, groups, cv, random_state)
    if (count := sum(len(_names(x)) for x in data.views.values())) > _MAX_FEATURES:
        raise ValueError(f"There are {count:,} features, and the most is {_MAX_FEATURES:,}. Give fewer.")
    lines = []
    for name in data.names:
        together, alone = (_importances(data, name, shown) for shown in (data.names, (name,)))
        lines += [[*first, *second] for first, second in zip(together, alone, strict=True)]
    index = [(name, feature) for name, x in data.views.items() for feature in _names(x)]
    columns = [f"importance{of}{end}" for of in ("", "_alone") for end in ("", "_low", "_high")]
    return pd.DataFrame(lines, pd.MultiIndex.from_tuples(index, names=["modality", "feature"]), columns)


def _importances(data: HeldOut, name: str, shown: Subset) -> list[Interval]:
    """Returns the importance of each feature of one modality, in the model of the modalities `shown`."""
    where, count = data.has(name)[data.rows], len(_names(data.views[name]))
    labels, outputs = data.labels[data.rows[where]], data.predicted(shown).outputs[where]
    if len(np.unique(labels)) < 2:
        return [Interval(np.nan, np.nan, np.nan)] * count
    calibration, constant = Calibration(outputs, labels), constant_losses(labels, data.classifies)
    owners = [(fold, rows) for fold in data.folds if len(rows := fold.test[data.has(name)[fold.test]])]
    given = [(fold, views.rows_of(data.views, rows), np.arange(len(rows))) for fold, rows in owners]
    before, found = calibration.losses(outputs), []
    for place in range(count):
        swapped = [
            fold.predictor(own | {name: _exchanged(own[name], place, donors(rows, data.rng))})(shown).outputs
            for fold, own, rows in given
        ]
        growth = calibration.losses(np.concatenate(swapped)) - before
        found.append(data.units.share(growth, constant, where).interval())
    return found


def _names(x: Any) -> Any:
    return (
        x.columns
        if isinstance(x, pd.DataFrame)
        else range((x.values if isinstance(x, Frames) else x).shape[-1])
    )


def _exchanged(x: Any, place: int, sources: np.ndarray) -> Any:
    """Returns a copy of one modality in which one feature comes from the rows `sources`."""
    if isinstance(x, Frames):
        return Frames(_exchanged(x.values, place, sources) * np.asarray(x.mask), x.lengths)
    if sparse.issparse(x):
        return sparse.hstack([x[:, :place], x[sources][:, [place]], x[:, place + 1 :]], format="csr")
    copy = x.copy()
    if isinstance(x, pd.DataFrame):
        copy.isetitem(place, x.iloc[sources, place].array)
    else:
        copy[..., place] = x[sources, ..., place]
    return copy
