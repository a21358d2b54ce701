"""What a user should know of their columns: each one's kind, and those that may not belong in a model."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fit_jax.data.cells.base import distinct_texts, is_real
from fit_jax.data.dataset import Dataset
from fit_jax.data.faults import Faults, listed
from fit_jax.data.forms import taken
from fit_jax.data.kinds import KINDS
from fit_jax.data.kinds.base import Encoding
from fit_jax.data.kinds.vector import Vector

_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 50, 2000, 2**22
# A column gives the label away if its neighbours' labels differ by this share of what chance gives.
_CLASS_LEAK, _VALUE_LEAK = 0.02, 0.001


def column_kinds(encodings: Sequence[Encoding], layouts: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Returns the kind of each input's columns. One without named columns is listed by its own name."""
    found = {}
    for encoding in encodings:
        kind = next(name for name, own in KINDS.items() if type(encoding) is own)
        columns = layouts.get(encoding.name, {}).get("columns") or ()
        plain = dict.fromkeys(columns, "number" if isinstance(encoding, Vector) else kind)
        found[encoding.name] = encoding.column_kinds() or plain or {encoding.name: kind}
    return found


def warn_of_suspects(data: Dataset, classes: bool = True) -> None:
    """Names the columns that are left out as ids, and those that alone give the training labels away.

    The data is not yet encoded. `classes` tells whether its labels, if it has any, are classes or values.
    """
    ids, leaks, train = [], [], np.random.default_rng(0).permutation(data.split.train)
    for each in data.inputs.values():
        ids += [name for name, kind in each.column_kinds.items() if kind == "id"]
        names = list(getattr(each.values, "columns", each.layout.get("columns") or ()))
        is_table = isinstance(x := each.values, pd.DataFrame | np.ndarray) and x.shape[1:] == (len(names),)
        if data.labels is None or len(train) < _MIN_ROWS or not is_table:
            continue
        rows = train[: np.clip(_MAX_CELLS // len(names), 4 * _MIN_ROWS, _MAX_ROWS)]
        table, labels = pd.DataFrame(taken(each.values, rows)), np.asarray(data.labels)[rows]
        real, numbers = np.array([is_real(dtype) for dtype in table.dtypes]), np.full(table.shape, np.nan)
        numbers[:, real] = table.iloc[:, real].to_numpy(float, na_value=np.nan)
        for place in np.flatnonzero(~real):
            with Faults().noted():  # The encoding names the fault.
                numbers[:, place] = distinct_texts(table.iloc[:, place])[0]
        targets = labels.reshape(len(rows), -1).T
        gives = np.any([_gives_away(numbers, real, own, classes) for own in targets], axis=0)
        leaks += [names[place] for place in np.flatnonzero(gives) if names[place] not in ids]
    if ids:
        warnings.warn(
            f"These are left out as ids: {listed(ids)}. To use one, declare its kind.", stacklevel=3
        )
    if leaks:
        message = f"Each of these columns alone gives the label away: {listed(leaks)}."
        warnings.warn(f"{message} Leave them out unless they are known before the label is.", stacklevel=3)


def _gives_away(numbers: np.ndarray, real: np.ndarray, labels: np.ndarray, classes: bool) -> np.ndarray:
    """Sorts the rows by each column, and compares the labels of all neighbours, or of those that tie."""
    y = pd.factorize(labels)[0] if classes else pd.Series(labels).rank().to_numpy()

    def apart(ordered: np.ndarray) -> np.ndarray:
        steps = np.diff(ordered, axis=0)
        return steps != 0 if classes else steps**2

    order, chance = np.argsort(numbers, axis=0, kind="stable"), apart(y).mean()
    if classes and chance * len(y) < _MIN_ROWS / 3:
        return np.zeros(len(real), bool)
    steps, ties = apart(y[order]), np.diff(np.take_along_axis(numbers, order, axis=0), axis=0) == 0
    allowed, count = chance * (_CLASS_LEAK if classes else _VALUE_LEAK), ties.sum(axis=0)
    borders = y.max() if classes and y.max() < len(y) / 10 else 0
    by_order = real & (steps.sum(axis=0) - borders < allowed * len(y))
    return by_order | ((count > len(y) / 2) & ((steps * ties).sum(axis=0) < allowed * count))
