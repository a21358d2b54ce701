"""Which modalities are necessary and which are sufficient, judged on held-out rows."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mrlns_jax.audit import views
from mrlns_jax.audit.held_out import Fold, HeldOut, Interval
from mrlns_jax.audit.variants import donors

_NECESSARY, _SUFFICIENT = 0.1, 0.9  # shares of the gain of all modalities
_MIN_ROWS = 20
_EXCHANGES = 3


def audit_modalities(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    modalities: Mapping[str, Any] | None = None,
    groups: Any = None,
    cv: Any = 5,
    random_state: Any = None,
) -> pd.DataFrame:
    """Finds out by cross-validation which modalities a prediction needs, and which are enough alone.

    A modality is one source of information about each sample, such as a group of columns. The *gain* of a set
    of modalities is the fraction by which a model of them lowers the held-out loss of a constant prediction.
    So 0 is no better than a constant, and 1 is perfect. The loss is the log loss for classification, and the
    squared error for regression. The results describe prediction on this data, not causes in the world.

    Args:
        estimator: One of our estimators, or any scikit-learn classifier or regressor, fitted or not. It is
            cloned and refitted for each set of modalities, except that `mrlns_plus` needs only one fit. An
            estimator that is not ours gets the columns of the set side by side. A classifier without
            `predict_proba` is calibrated first.
        X: A dictionary with an array for each modality, or one table.
        y: The label of each row.
        modalities: If X is one table, a dictionary from each modality's name to its columns. For one of our
            estimators, the default is its own `modalities`.
        groups: The group of each row, such as its patient. A group is never split between folds, and the
            confidence intervals treat groups, not rows, as the independent samples.
        cv: The number of folds, a scikit-learn splitter, or pairs of training and test row numbers.
        random_state: The seed of the folds and of the swaps between rows. It also seeds an estimator that has
            no seed of its own.

    Returns:
        A DataFrame with one row for each modality, and these columns:

        - `gain`: the gain of all modalities together.
        - `necessity`: how much of the gain is lost without this modality.
        - `sufficiency`: the gain of this modality alone.
        - `necessity_low`, `necessity_high`, `sufficiency_low`, `sufficiency_high`: 95% confidence intervals.
        - `pns`: the fraction of rows that are predicted correctly, but wrongly once this modality is swapped
          for another row's. In regression, correct means on the label's side of the median.
        - `necessary`: whether `necessity_low` is above 0, and `necessity` is over a tenth of `gain`.
        - `sufficient`: whether `sufficiency` is at least nine tenths of `gain`.
        - `verdict`: the last two in words. If `gain` is not clearly above 0, or fewer than 20 held-out rows
          have this modality, both are missing values and `verdict` gives the reason.

    Examples:
        >>> import numpy as np
        >>> from sklearn.linear_model import LogisticRegression
        >>> from mrlns_jax import audit_modalities
        >>> signal, noise = np.random.default_rng(0).normal(size=(2, 200, 1))
        >>> X, y = {"signal": signal, "noise": noise}, signal[:, 0] > 0
        >>> audit_modalities(LogisticRegression(), X, y, random_state=0).verdict.tolist()
        ['necessary and sufficient', 'neither necessary nor sufficient']
    """
    data, parts = HeldOut(estimator, X, y, modalities, groups, cv, random_state), defaultdict(list)
    for fold in data.folds():
        for key, values in _per_row(data, fold).items():
            parts[key].append(values)
    found = {key: np.concatenate(values) for key, values in parts.items()}
    rows, constant, full = found["rows"], found["constant"], found["all"]
    gain, lines = data.share(constant - full, constant, rows), []
    for name in data.names:
        necessity = data.share(found["without", name] - full, constant, rows)
        sufficiency = data.share(constant - found["alone", name], constant, rows)
        line = dict(zip(("necessity", "necessity_low", "necessity_high"), necessity, strict=True))
        line |= dict(zip(("sufficiency", "sufficiency_low", "sufficiency_high"), sufficiency, strict=True))
        line |= {"gain": gain.value, "pns": found["pns", name].mean()}
        lines.append(line | _verdict(gain, necessity, sufficiency, data.has(name)[np.unique(rows)].sum()))
    table = pd.DataFrame(lines, pd.Index(data.names, name="modality"))
    return table.astype({"necessary": "boolean", "sufficient": "boolean"})


def _per_row(data: HeldOut, fold: Fold) -> dict[Any, np.ndarray]:
    """Returns each test row's loss under each set of modalities, and whether a swap makes it wrong."""
    rows, full = fold.test, fold.predict(data.names)
    found: dict[Any, np.ndarray] = {"rows": rows, "all": data.losses(full, rows)}
    found["constant"] = data.losses(fold.predict(()), rows)
    for name in data.names:
        found["without", name] = data.losses(fold.predict([m for m in data.names if m != name]), rows)
        found["alone", name] = data.losses(fold.predict([name]), rows)
        flipped, owners = [], np.flatnonzero(data.has(name)[rows])
        for _ in range(_EXCHANGES):
            sources = np.arange(len(rows))
            sources[owners] = donors(owners, data.rng)
            exchanged = fold.predict(data.names, {name: views.take(fold.views[name], sources)})
            flipped.append(data.right(full, rows) & ~data.right(exchanged, rows))
        found["pns", name] = np.mean(flipped, axis=0)
    return found


def _verdict(gain: Interval, necessity: Interval, sufficiency: Interval, rows: int) -> dict[str, Any]:
    if rows < _MIN_ROWS or not gain.low > 0:
        few = f"only {rows} held-out rows have it, and it takes {_MIN_ROWS}"
        reason = few if rows < _MIN_ROWS else "the model cannot be told from a constant prediction"
        return {"necessary": None, "sufficient": None, "verdict": f"no verdict: {reason}"}
    necessary = bool(necessity.low > 0 and necessity.value > _NECESSARY * gain.value)
    sufficient = bool(sufficiency.value >= _SUFFICIENT * gain.value)
    words = {
        (True, True): "necessary and sufficient",
        (True, False): "necessary, but not sufficient",
        (False, True): "sufficient, but not necessary",
        (False, False): "neither necessary nor sufficient",
    }
    return {"necessary": necessary, "sufficient": sufficient, "verdict": words[necessary, sufficient]}
