"""Which modalities are necessary and which are sufficient, judged on held-out rows."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mrlns_jax.audit import views, words
from mrlns_jax.audit.calibration import Calibration, constant_losses
from mrlns_jax.audit.held_out import HeldOut
from mrlns_jax.audit.search import Subset
from mrlns_jax.audit.uncertainty import Interval, Measured
from mrlns_jax.audit.variants import donors

NECESSARY, SUFFICIENT = 0.1, 0.9  # shares of the gain of all modalities

_MIN_ROWS = 20
_SWAPS, _MIN_SWAPS = 6, 300  # for each row, over all modalities; and for each modality, over all rows
_COLUMNS = [f"{name}{end}" for name in ("necessity", "sufficiency") for end in ("", "_low", "_high")]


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
    squared error for regression. Predictions are recalibrated first, so class weights and overconfidence do
    not count against a model. Each modality is judged on the rows that have it. The results describe
    prediction on this data, not causes in the world. To decide which to keep, use `choose_modalities`.

    Args:
        estimator: One of our estimators, or any scikit-learn classifier or regressor, fitted or not. It is
            cloned and refitted for each set of modalities, except that `mrlns_plus` needs only one fit. An
            estimator that is not ours gets the columns of the set side by side.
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

        - `rows`: the number of held-out rows that have this modality. The other columns describe those rows.
        - `gain`: the gain of all modalities together.
        - `necessity`: how much of the gain is lost without this modality.
        - `sufficiency`: the gain of this modality alone.
        - `necessity_low`, `necessity_high`, `sufficiency_low`, `sufficiency_high`: 95% confidence intervals.
        - `pns`: the fraction of rows that are predicted correctly, but wrongly once this modality is swapped
          for another row's. In regression, correct means on the label's side of the median.
        - `necessary`: whether `necessity` is over a tenth of `gain`.
        - `sufficient`: whether `sufficiency` is over nine tenths of `gain`. Both are missing values unless
          the whole 95% interval of that difference lies on one side of zero. They are also missing if `gain`
          is not clearly above 0, or fewer than 20 rows have this modality.
        - `more_rows`: roughly how many more rows with this modality would decide both, or 0 if none.
        - `verdict`: the last three in words.

    Examples:
        >>> import numpy as np
        >>> from sklearn.linear_model import LogisticRegression
        >>> from mrlns_jax import audit_modalities
        >>> signal, noise = np.random.default_rng(0).normal(size=(2, 200, 1))
        >>> X, y = {"signal": signal, "noise": noise}, signal[:, 0] > 0
        >>> audit_modalities(LogisticRegression(), X, y, random_state=0).verdict.tolist()
        ['necessary and sufficient', 'neither necessary nor sufficient']
    """
    return audited(HeldOut(estimator, X, y, modalities, groups, cv, random_state))


def audited(data: HeldOut) -> pd.DataFrame:
    """Returns the table of `audit_modalities`."""

    @functools.cache
    def gain_of(subset: Subset, rows: bytes) -> Measured:
        where = np.frombuffer(rows, bool)
        labels, outputs = data.labels[data.rows[where]], data.predicted(subset).outputs[where]
        constant = constant_losses(labels, data.classifies)
        return data.units.share(constant - Calibration(outputs, labels).losses(outputs), constant, where)

    lines, pns = [], _pns(data)
    for name in data.names:
        where, others = data.has(name)[data.rows], tuple(each for each in data.names if each != name)
        rows = len(np.unique(data.rows[where]))
        line = dict.fromkeys([*_COLUMNS, "gain"], np.nan) | {"pns": pns[name], "rows": rows}
        if len(np.unique(data.labels[data.rows[where]])) < 2:
            reason = "all rows that have it have the same label" if rows else "no held-out row has it"
            lines.append(line | _no_verdict(reason, max(_MIN_ROWS - rows, rows)))
            continue
        gain, without, alone = (gain_of(subset, where.tobytes()) for subset in (data.names, others, (name,)))
        line |= dict(zip(_COLUMNS, [*(gain - without).interval(), *alone.interval()], strict=True))
        lines.append(line | {"gain": gain.value} | _verdict(gain, gain - without, alone, rows))
    table = pd.DataFrame(lines, pd.Index(data.names, name="modality"))
    return table.astype({"necessary": "boolean", "sufficient": "boolean"})


def _verdict(gain: Measured, necessity: Measured, sufficiency: Measured, rows: int) -> dict[str, Any]:
    if rows < _MIN_ROWS:
        return _no_verdict(f"only {rows} held-out rows have it, and it takes {_MIN_ROWS}", _MIN_ROWS - rows)
    if len(gain.pulls) < 2:
        return _no_verdict("only one group has it", rows)
    if not gain.interval().positive:
        reason = "the model cannot be told from a constant prediction"
        return _no_verdict(reason, _more_rows(rows, gain.interval()))
    tests = (necessity - NECESSARY * gain).interval(), (sufficiency - SUFFICIENT * gain).interval()
    necessary, sufficient = (test.positive for test in tests)
    more = max([_more_rows(rows, test) for test in tests if test.positive is None], default=0)
    verdict = words.verdict(necessary, sufficient, more, rows)
    return {"necessary": necessary, "sufficient": sufficient, "more_rows": more, "verdict": verdict}


def _no_verdict(reason: str, more: int) -> dict[str, Any]:
    return {"necessary": None, "sufficient": None, "more_rows": more, "verdict": f"no verdict: {reason}"}


def _more_rows(rows: int, undecided: Interval) -> int:
    """One significant digit is all that such an estimate is good for."""
    return int(float(f"{rows * np.clip(undecided.growth - 1, 1, words.MOST_GROWTH):.0e}"))


def _pns(data: HeldOut) -> dict[str, float]:
    """Returns the share of rows that are right, but wrong with another row's value of each modality.

    The swaps of all modalities are predicted together, and their number is shared out among the modalities.
    """
    middle, flips = np.median(data.labels), {name: [np.empty(0)] for name in data.names}
    swaps = max(_SWAPS * len(data.rows) / len(data.names), _MIN_SWAPS)

    def right(guess: np.ndarray, rows: np.ndarray) -> np.ndarray:
        labels = data.labels[rows]
        return guess == labels if data.classifies else (guess > middle) == (labels > middle)

    before = np.zeros(len(data.labels), bool)
    ends = np.cumsum([len(fold.test) for fold in data.folds])
    for fold, guess in zip(data.folds, np.split(data.predicted(data.names).guess, ends), strict=False):
        before[fold.test], pairs = right(guess, fold.test), []
        for place, name in enumerate(data.names):
            owners = fold.test[data.has(name)[fold.test]]
            count = int(np.ceil(swaps * len(owners) / max(data.has(name)[data.rows].sum(), 1)))
            for first in range(0, count, len(owners) or 1):
                rows = data.rng.permutation(owners)
                pairs.append(np.c_[rows, donors(rows, data.rng), np.full_like(rows, place)][: count - first])
        rows, sources, places = np.concatenate(pairs or [np.empty((0, 3), int)]).T
        if len(rows):
            taken: Any = (np.where(places == place, sources, rows) for place in range(len(data.names)))
            swapped = {m: views.take(data.views[m], own) for m, own in zip(data.names, taken, strict=True)}
            flipped = before[rows] & ~right(fold.predictor(swapped)(data.names).guess, rows)
            for place, name in enumerate(data.names):
                flips[name].append(flipped[places == place])
    return {name: pd.Series(np.concatenate(parts)).mean() for name, parts in flips.items()}
