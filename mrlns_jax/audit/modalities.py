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
_FEWEST_ROWS = 20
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
    """Tells which modalities are necessary for predicting the label, and which are sufficient.

    The gain of a set of modalities is the share of a constant prediction's held-out loss that a model of them
    removes. The loss is the log loss, or for values the squared error. The figures describe prediction on
    this data, not causes in the world.

    Args:
        estimator: One of ours, or any scikit-learn classifier or regressor. It is cloned and refitted for
            each set, and one that is not ours gets the set's columns side by side. `mrlns_plus` is fitted
            once. A classifier without `predict_proba` is calibrated first.
        X: A dictionary of arrays, or a table.
        y: A label for each row.
        modalities: For a table, each modality's columns. By default they are those of an estimator of ours.
        groups: A label for each row. A group stays in one fold, and the intervals are over groups.
        cv: The number of folds, a scikit-learn splitter, or pairs of training and test rows.
        random_state: Decides the folds and the exchanges, and seeds an estimator that has no seed.

    Returns:
        A row for each modality m, with these columns:

        - `necessity`: the gain of all modalities, less that of all but m.
        - `sufficiency`: the gain of m alone.
        - `necessity_low`, `necessity_high`, `sufficiency_low`, `sufficiency_high`: their 95% intervals.
        - `gain`: that of all modalities.
        - `pns`: the share of rows that are predicted right with their own m, and wrong with another row's. A
          value counts as right if it lies on the label's side of the median.
        - `necessary`: whether `necessity_low` is above 0, and `necessity` is over a tenth of `gain`.
        - `sufficient`: whether `sufficiency` is at least nine tenths of `gain`.
        - `verdict`: both in words. They are missing values, and this says why, where `gain` cannot be told
          from 0 or fewer than 20 held-out rows have m.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> signal, noise = np.random.default_rng(0).normal(size=(2, 200, 1))
        >>> table = audit_modalities(LogisticRegression(), {"a": signal, "b": noise}, signal[:, 0] > 0)
        >>> table.verdict.tolist()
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
    """Returns one fold's losses under each set of modalities, and whether an exchange spoils each row."""
    rows, full = fold.test, fold.predict(data.names)
    found: dict[Any, np.ndarray] = {"rows": rows, "all": data.losses(full, rows)}
    found["constant"] = data.losses(fold.predict(()), rows)
    for name in data.names:
        found["without", name] = data.losses(fold.predict([m for m in data.names if m != name]), rows)
        found["alone", name] = data.losses(fold.predict([name]), rows)
        spoiled, owners = [], np.flatnonzero(data.has(name)[rows])
        for _ in range(_EXCHANGES):
            sources = np.arange(len(rows))
            sources[owners] = donors(owners, data.rng)
            exchanged = fold.predict(data.names, {name: views.take(fold.views[name], sources)})
            spoiled.append(data.right(full, rows) & ~data.right(exchanged, rows))
        found["pns", name] = np.mean(spoiled, axis=0)
    return found


def _verdict(gain: Interval, necessity: Interval, sufficiency: Interval, rows: int) -> dict[str, Any]:
    if rows < _FEWEST_ROWS or not gain.low > 0:
        few = f"only {rows} held-out rows have it, and it takes {_FEWEST_ROWS}"
        reason = few if rows < _FEWEST_ROWS else "the model cannot be told from a constant prediction"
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
