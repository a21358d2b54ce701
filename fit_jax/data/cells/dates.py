"""Columns of dates and times."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fit_jax.data.cells.base import Column, by_cell, distinct_texts, refuse_cells
from fit_jax.data.missing import BLANKS

_ISO = "ISO8601"
_PERIODS = 365.2425, 7.0, 1.0  # in days
_TIME = r"(?:[T ,]+\d{1,2}:\d\d.*)?"
_DAY = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
_YEAR_AND_MONTH = r"[12]\d{3}-(?:0\d|1[012])"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NAMED = (
    rf"(?:[a-z]+day,? |[a-z]{{3}},? )?(?:\d\d?[- ]{_MONTH}[- ,]+|{_MONTH} \d\d?,? |{_MONTH}[- ])\d{{2,4}}"
)
LOOKS_LIKE_A_DATE = re.compile(rf"(?:{_DAY}|{_YEAR_AND_MONTH}|{_NAMED}){_TIME}", re.IGNORECASE)
# pandas guesses neither years of two digits nor every time of day.
_ORDERS = [(*first, year) for first in (("%d", "%m"), ("%m", "%d")) for year in ("%Y", "%y")]
_DAYS = [*(mark.join(order) for mark in "/-." for order in _ORDERS), "%y-%m-%d", "%d-%b-%y", "%d %b %y"]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def _read(texts: pd.Series, spelling: str) -> pd.Series:
    return pd.to_datetime(texts, format=spelling, errors="coerce", utc=True)


def _spellings(texts: pd.Series) -> list[str]:
    """Returns the formats that some of the texts might have."""
    with warnings.catch_warnings(action="ignore"):
        guessed = [guess_datetime_format(text, first) for text in texts[:20] for first in (False, True)]
    usual = [day + time for day in _DAYS for time in _TIMES]
    # Nobody writes the day between the year and the month.
    return [each for each in dict.fromkeys(guessed + usual) if each and not re.match(r"%Y.?%d", each)]


def _spelling(cells: pd.Series) -> str:
    """Returns the format that reads the most cells. Raises `ValueError` if two read all, but differently."""
    texts = distinct_texts(cells)[1]
    texts = texts[~texts.str.lower().isin(BLANKS) & _read(texts, _ISO).isna()]
    tried = [each for each in _spellings(texts) if _read(texts[:20], each).notna().any()]
    readings = {spelling: _read(texts, spelling) for spelling in tried}
    best, *others = sorted(readings, key=lambda each: -readings[each].count()) or [_ISO]
    for other in others:
        if readings[other].notna().all() and (differs := readings[other] != readings[best]).any():
            raise ValueError(
                f"has dates such as {texts[differs].iloc[0]!r}, whose order of day and month is ambiguous. "
                f"Declare its kind as 'date:{best}' or 'date:{other}'."
            )
    return best


def _days(times: pd.Series) -> np.ndarray:
    moments = pd.to_datetime(times, utc=True).dt.tz_localize(None).to_numpy("datetime64[ms]")
    return (moments - np.datetime64(0, "ms")) / np.timedelta64(1, "D")


@dataclass(frozen=True)
class Date(Column):
    """The time in days, and its place in the year, the week and the day as points on circles, all in UTC.

    Attributes:
        spelling: The `strptime` format of dates that come as text. ISO 8601 is always read too.
        periods: Those of the three that the training dates span, in days.
    """

    measured = True
    spelling: str
    periods: Sequence[float] = ()

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        spelling = option or (_ISO if cells.dtype.kind == "M" else _spelling(cells))
        days = pd.Series(cls(spelling).encode(cells)[:, 0])
        return cls(spelling, [period for period in _PERIODS if days.max() - days.min() > 0.8 * period])

    def encode(self, cells: pd.Series) -> np.ndarray:
        days = _days(cells) if cells.dtype.kind == "M" else self._from_text(cells)
        angles = 2 * np.pi * (days[:, None] / np.array(self.periods) % 1)
        return np.column_stack([days, np.sin(angles).round(6), np.cos(angles).round(6)])

    def _from_text(self, cells: pd.Series) -> np.ndarray:
        places, texts = distinct_texts(cells)
        days = _days(_read(texts, self.spelling))
        days[np.isnan(days)] = _days(_read(texts[np.isnan(days)], _ISO))
        stray = by_cell(places, np.isnan(days) & ~texts.str.lower().isin(BLANKS)) == 1
        cure = "Correct that, or declare its kind as 'date:FORMAT' or `category`."
        refuse_cells(cells, stray, f"which is not a date in the format {self.spelling}. {cure}")
        return by_cell(places, days)
