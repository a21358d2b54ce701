"""Which features matter within each modality, judged on held-out rows."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.frames import Frames
from mrlns_jax.audit.held_out import HeldOut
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
    rows, constant, growth = [], [], defaultdict(list)
    for fold in data.folds():
        rows.append(fold.test)
        constant.append(data.losses(fold.predict(()), fold.test))
        for name, x in fold.views.items():
            sources, owners = np.arange(len(fold.test)), np.flatnonzero(data.has(name)[fold.test])
            for column, shown in {"importance": data.names, "importance_alone": (name,)}.items():
                before = data.losses(fold.predict(shown), fold.test)
                for place in range(len(_names(x))):
                    sources[owners] = donors(owners, data.rng)
                    outputs = fold.predict(shown, {name: _exchanged(x, place, sources)})
                    growth[name, place, column].append(data.losses(outputs, fold.test) - before)
    lines: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)
    for (name, place, column), parts in growth.items():
        interval = data.share(*map(np.concatenate, (parts, constant, rows)))
        lines[name, place] |= dict(zip((column, f"{column}_low", f"{column}_high"), interval, strict=True))
    index = [(name, feature) for name, x in data.views.items() for feature in _names(x)]
    return pd.DataFrame(lines.values(), pd.MultiIndex.from_tuples(index, names=["modality", "feature"]))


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
