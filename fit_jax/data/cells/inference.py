"""Tells each column's kind from its type and its cells. Nothing else does, for files or for frames."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fit_jax.data.cells import numerals
from fit_jax.data.cells.base import BLANKS, distinct_texts, is_real
from fit_jax.data.cells.dates import are_dates
from fit_jax.data.cells.paths import kind_of_paths
from fit_jax.data.cells.text import WORD

_SAMPLE = 2000  # distinct cells
_NEARLY_ALL = 0.9
_FEW_LEVELS, _MANY_LEVELS = 20, 1024
_MIN_ROWS = 50  # Fewer may differ, or count upwards, by chance.
_ID_NAME = re.compile(
    r"(?i:(^|[\W_]|patient|subject|user|customer)(id|uuid)|^index)$|[a-z]I[Dd]$|^(?i:id)[\W_]"
)
_AXIS_NAME = re.compile(r"(?i)^.\d*$|^\d+$|^age|time|step|second|minute|hour|day|date|week|month|year")


def typed(table: pd.DataFrame, declared: Mapping[str, str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """Returns the table with text converted where it is plain numbers, and the other columns' kinds."""
    if written := [place for place, dtype in enumerate(table.dtypes) if dtype.kind == "O"]:
        columns = {place: cells for place, (_, cells) in enumerate(table.items())}
        for place in written:
            kind, cells = declared.get(str(table.columns[place])), columns[place]
            if kind == "number" or (kind is None and cells.dtype != "category"):
                numbers = numerals.plain(cells := cells.infer_objects(), codes=kind is None)
                columns[place] = cells if numbers is None else pd.Series(numbers, cells.index)
        converted = pd.DataFrame(columns).set_axis(table.columns, axis=1)
        converted.attrs, table = table.attrs, converted
    kinds = dict.fromkeys(map(str, id_columns(table)), "id") | dict(declared)
    for place, (name, dtype) in enumerate(zip(map(str, table.columns), table.dtypes, strict=True)):
        if name not in kinds and (dtype.kind not in "iuf" or _ID_NAME.search(name)):
            kinds[name] = inferred(table.iloc[:, place])
    return table, kinds


def inferred(cells: pd.Series) -> str:
    """Returns the kind that the cells suggest. Its encoding then names those that do not fit it."""
    if is_real(cells.dtype) and cells.dtype.kind != "b":
        return "category" if _ID_NAME.search(str(cells.name)) and _are_whole(cells) else "number"
    if cells.dtype.kind != "O":
        return {"b": "boolean", "M": "date"}.get(cells.dtype.kind, "number")
    if kind := kind_of_paths(cells):
        return kind
    try:
        texts = distinct_texts(cells)[1]
    except ValueError:
        return "category"
    sample = texts[:_SAMPLE][~texts[:_SAMPLE].str.lower().isin(BLANKS)]
    if sample.empty:
        return "category"
    varied = len(texts) > min(max(cells.count() / 2, _FEW_LEVELS), _MANY_LEVELS)
    if cells.dtype != "category":
        if sample.str.lower().isin(numerals.TRUTHS).all():
            return "boolean"
        if are_dates(sample):
            return "date"
        if _are_numbers(sample, cells):
            return "number"
    elif not varied:
        return "category"
    words = np.mean([len(WORD.findall(text)) for text in sample])
    return "text" if words >= (1.5 if varied else 4) else "category"


def _are_numbers(texts: pd.Series, cells: pd.Series) -> bool:
    """Other cells among measurements are faults. Among a few whole numbers, as 4+ is, they are levels."""
    read = numerals.amounts(texts, cells)
    numbers = read.values[~np.isnan(read.values)]
    if texts.str.fullmatch(r"0\d+").any():  # Leading zeros mark codes.
        return False
    if not (others := len(texts) - len(numbers)) and read.units[read.units != ""].nunique() < 2:
        return True
    many = len(numbers) > _FEW_LEVELS and others <= max(_FEW_LEVELS, (1 - _NEARLY_ALL) * len(texts))
    return len(numbers) > others and (many or bool((numbers % 1).any()))


def _are_whole(cells: pd.Series) -> bool:
    return not (cells.dropna() % 1).any()


def id_columns(table: pd.DataFrame) -> list[str]:
    """Returns the columns that only name a row or its subject: by their names, or as counters or codes."""
    top, found = table.iloc[:_MIN_ROWS], []
    real = np.array([dtype.kind in "iuf" for dtype in table.dtypes], bool)
    numbers, varied = np.sort(top.iloc[:, real].to_numpy(float, na_value=np.nan), axis=0), ~real
    varied[real] = (numbers == numbers.round()).all(axis=0) & np.diff(numbers, axis=0).all(axis=0)
    for place, name in enumerate(table.columns):
        if not isinstance(name, str):
            continue
        if _ID_NAME.search(name):
            found += [name] * _is_named_id(table.iloc[:, place])
        elif varied[place] and len(top) == _MIN_ROWS and table.shape[1] > 1 and not _AXIS_NAME.search(name):
            found += [name] * _names_rows(table.iloc[:, place])
    return found


def _is_named_id(cells: pd.Series) -> bool:
    """A few levels that repeat, as those of a `site_id` do, are a category."""
    levels = cells.dropna().astype(str).nunique() if cells.dtype == object else cells.nunique()
    many = levels > _FEW_LEVELS or levels == len(cells) > 2
    return many and (inferred(cells) in ("category", "text") or bool(cells.astype(str).str.isdecimal().all()))


def _names_rows(cells: pd.Series) -> bool:
    if is_real(cells.dtype):
        return bool(cells.is_unique and _are_whole(cells) and cells.max() - cells.min() < 2 * len(cells))
    sample = cells.iloc[:_SAMPLE].astype(str).drop_duplicates()
    codes = sample.str.fullmatch(r"[\w.@#-]+").sum() > _NEARLY_ALL * min(len(cells), _SAMPLE)
    return bool(codes and cells.dtype != "category" and inferred(cells.iloc[:_SAMPLE]) == "category")
