"""What a user should know of their columns: each one's kind, and those that may not belong in a model."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fit_jax.data.cells.base import distinct_texts
from fit_jax.data.cells.numbers import is_real
from fit_jax.data.dataset import Dataset
from fit_jax.data.faults import Faults, listed
from fit_jax.data.kinds import KINDS
from fit_jax.data.kinds.base import Encoding
from fit_jax.data.kinds.vector import Vector

_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 50, 2000, 2**22
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)|^index)$|[a-z]I[Dd]$")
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
    """Warns of named columns that look like ids, or that alone give the label away in the training rows.

    The data is not yet encoded. `classes` tells whether its labels, if it has any, are classes or values.
    """
    ids, leaks, train = [], [], np.random.default_rng(0).permutation(data.split.train)
    for each in data.inputs.values():
        names = list(getattr(each.values, "columns", each.layout.get("columns") or ()))
        if len(train) < _MIN_ROWS or not names or getattr(each.values, "shape", ())[1:] != (len(names),):
            continue
        rows = train[: np.clip(_MAX_CELLS // len(names), 4 * _MIN_ROWS, _MAX_ROWS)]
        if isinstance(each.values, pd.DataFrame):
            table = each.values.iloc[rows]
        else:
            table = (
                pd.DataFrame(each.values[rows], columns=names)
                if isinstance(each.values, np.ndarray)
                else None
            )
        if table is None:
            continue
        numbers, real, like_ids = _as_numbers(table, len(data))
        ids += [
            name
            for name, like in zip(names, like_ids, strict=True)
            if like and str(name) not in each.declared
        ]
        if data.labels is not None:
            labels = np.asarray(data.labels)[rows].reshape(len(rows), -1)
            gives = np.any([_gives_away(numbers, real, own, classes) for own in labels.T], axis=0)
            leaks += [names[place] for place in np.flatnonzero(gives)]
    if ids:
        message = "Leave them out, or declare their kinds to keep them."
        warnings.warn(f"These columns look like ids: {listed(ids)}. {message}", stacklevel=3)
    if leaks:
        message = "Leave them out unless they are known before the label is."
        warnings.warn(
            f"Each of these columns alone gives the label away: {listed(leaks)}. {message}", stacklevel=3
        )


def _as_numbers(table: pd.DataFrame, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the table with levels numbered, which columns were numbers, and which look like ids."""
    real, numbers = np.array([is_real(dtype) for dtype in table.dtypes]), np.full(table.shape, np.nan)
    numbers[:, real] = table.iloc[:, real].to_numpy(float, na_value=np.nan)
    ordered = np.sort(numbers, axis=0)
    levels, whole = 1 + np.sum(ordered[1:] > ordered[:-1], axis=0), np.all(numbers == numbers.round(), axis=0)
    ids = whole & (levels == len(table)) & (ordered[-1] < ordered[0] + 2 * rows)  # a counter
    for place in np.flatnonzero(~real):
        with Faults().noted():  # The encoding names the fault.
            places, texts = distinct_texts(table.iloc[:, place])
            numbers[:, place], levels[place], whole[place] = places, len(texts), True
            single = texts.str.fullmatch(r"[^\s/\\:]+") & ~texts.str.fullmatch(
                r"\d+([-.]\d+){1,2}|.*\.\w{3,4}"
            )
            ids[place] = single.sum() > 0.9 * len(table)
    named = np.array([bool(_ID_NAME.search(str(name))) for name in table.columns])
    return numbers, real, ids | (named & whole & (levels > _MIN_ROWS))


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
