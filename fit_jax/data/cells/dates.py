"""Columns of dates and times."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fit_jax.data.cells.base import BLANKS, Column, by_cell, distinct_texts, refuse_cells

_ISO = "ISO8601"
_PERIODS = 365.2425, 7.0, 1.0  # in days
_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097  # after which the calendar repeats
_LAST_MIDDLE = 2035  # Years of two digits are in the century that puts their middle no later than this.
_TIME = r"(?:[T ,_-]+\d{1,2}[:.]\d\d.*)?"
_DAY = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NAMED = (
    rf"(?:[a-z]+day,? |[a-z]{{3}},? )?(?:\d\d?[- ]{_MONTH}[- ,]+|{_MONTH} \d\d?,? |{_MONTH}[- ])\d{{2,4}}"
)
_DATE = re.compile(rf"(?:{_DAY}|[12]\d{{3}}-(?:0\d|1[012])|{_NAMED}){_TIME}", re.IGNORECASE)
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
# pandas guesses neither years of two digits nor every time of day.
_ORDERS = [(*first, year) for first in (("%d", "%m"), ("%m", "%d")) for year in ("%Y", "%y")]
_DAYS = [mark.join(order) for mark in "/-." for order in (*_ORDERS, ("%Y", "%m", "%d"))]
_DAYS += ["%y-%m-%d", "%d-%b-%y", "%d %b %y"]
_CLOCKS = "%H:%M", "%H:%M:%S", "%H.%M", "%H.%M.%S"
_TIMES = "", " %I:%M %p", " %I:%M:%S %p", *(gap + clock for gap in " -_" for clock in _CLOCKS)


def are_dates(texts: pd.Series) -> bool:
    """Returns whether nearly all look like dates. 18.00.00 does too, but has no month."""
    clocks = texts.str.fullmatch(r"[0-2]\d\.[0-5]\d\.[0-5]\d").all()
    clocks = clocks and np.isnan(_read(texts, "%d.%m.%y")).any()
    return texts.str.fullmatch(_DATE).mean() >= 0.9 and not clocks


def _days(times: pd.Series) -> np.ndarray:
    moments = pd.to_datetime(times, utc=True).dt.tz_localize(None).to_numpy("datetime64[ms]")
    return (moments - np.datetime64(0, "ms")) / np.timedelta64(1, "D")


def _read(texts: pd.Series, spelling: str) -> np.ndarray:
    """Returns days since 1970, or NaN. pandas 2 ends in 2262, so far years are moved by whole cycles."""
    days = _days(pd.to_datetime(texts, format=spelling, errors="coerce", utc=True))
    for place, text in zip(*(part[np.isnan(days)] for part in (np.arange(len(days)), texts)), strict=True):
        if (year := re.search(r"\b\d{4}(?!\d)", text)) and (cycles := (int(year[0]) - 1800) // _CYCLE_YEARS):
            near = text.replace(year[0], str(int(year[0]) - cycles * _CYCLE_YEARS), 1)
            time = pd.to_datetime(near, format=spelling, errors="coerce", utc=True)
            days[place] = np.nan if pd.isna(time) else time.timestamp() / 86_400 + cycles * _CYCLE_DAYS
    return days


def _spelling(texts: pd.Series) -> str:
    """Returns the format that reads the most texts. Raises `ValueError` if two read all, but differently."""
    texts = texts[~texts.str.lower().isin(BLANKS) & np.isnan(_read(texts, _ISO))]
    if texts.empty:
        return _ISO
    with warnings.catch_warnings(action="ignore"):
        guessed = [guess_datetime_format(text, first) for text in texts[:20] for first in (False, True)]
    formats = dict.fromkeys([*guessed, *(day + time for day in _DAYS for time in _TIMES)])
    readings = {
        each: _read(texts, each)
        for each in formats  # Nobody writes the day between the year and the month.
        if each and not re.match(r"%Y.?%d", each) and np.isfinite(_read(texts[:10], each)).any()
    }
    best, *others = sorted(readings, key=lambda each: np.isnan(readings[each]).sum()) or [_ISO]
    for other in others:
        if np.isfinite(readings[other]).all() and (differs := readings[other] != readings[best]).any():
            raise ValueError(
                f"has dates such as {texts[differs].iloc[0]!r}, whose order of day and month is ambiguous. "
                f"Write them as 2026-01-31, or declare its kind as 'date:{best}' or 'date:{other}'."
            )
    return best


def _years(days: np.ndarray) -> np.ndarray:
    return np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970


def _first_year(years: np.ndarray, two_digits: bool) -> int:
    """Returns the start of the hundred years around the given ones."""
    if not two_digits:
        return int(np.median(years)) - 50
    seen = np.unique(years % 100)
    gaps = np.diff(seen, append=seen[0] + 100)
    middle = seen[gaps.argmax()] + gaps.max() // 2 + 50
    return int(_LAST_MIDDLE - (_LAST_MIDDLE - middle) % 100 - 50)


def _zoned(cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind == "M":
        return np.full(len(cells), cells.dt.tz is not None)
    places, texts = distinct_texts(cells)
    return by_cell(places, texts.str.contains(_ZONE)) == 1


@dataclass(frozen=True)
class Date(Column):
    """The time in days, and its place in the year, the week and the day as points on circles, all in UTC.

    Attributes:
        spelling: The `strptime` format of the training dates. Any other that is unambiguous is read too.
        periods: Those of the three that the training dates span, in days.
        first_year: The start of the hundred years in which a year of two digits lies.
        zoned: Whether the training dates had a time zone, if that is known.
    """

    measured = True
    spelling: str
    periods: Sequence[float] = ()
    first_year: int = 1969
    zoned: bool | None = None

    @classmethod
    def fit(cls, cells: pd.Series, option: str) -> Self:
        spelling = option or (_ISO if cells.dtype.kind == "M" else _spelling(distinct_texts(cells)[1]))
        days = pd.Series(cls(spelling).days(cells, own_spelling=True)).dropna()
        periods = [period for period in _PERIODS if days.max() - days.min() > 0.8 * period]
        first_year = _first_year(_years(days.to_numpy()), "%y" in spelling)
        return cls(spelling, periods, first_year, bool(_zoned(cells).mean() > 0.5))

    def encode(self, cells: pd.Series) -> np.ndarray:
        days = self.days(cells)
        if self.zoned is not None:
            problem = f"which has {'no' if self.zoned else 'a'} time zone, unlike the training dates."
            cure = "Add it, as tz_localize does." if self.zoned else "Remove it, as tz_localize(None) does."
            refuse_cells(cells, np.isfinite(days) & (_zoned(cells) != self.zoned), f"{problem} {cure}")
        angles = 2 * np.pi * (days[:, None] / np.array(self.periods) % 1)
        return np.column_stack([days, np.sin(angles).round(6), np.cos(angles).round(6)])

    def days(self, cells: pd.Series, own_spelling: bool = False) -> np.ndarray:
        """Returns the days since 1970. Unless all fit this spelling, the cells may have another."""
        if cells.dtype.kind == "M":
            return _days(cells)
        places, texts = distinct_texts(cells)
        days, filled = self._in(texts, self.spelling), ~texts.str.lower().isin(BLANKS).to_numpy()
        if np.isnan(days[filled]).any() and not own_spelling:
            other = self._in(texts, _spelling(texts))
            days = days if np.isnan(other[filled]).any() else other
        cure = "Correct that, or declare its kind as 'date:FORMAT' or `category`."
        stray = by_cell(places, np.isnan(days) & filled) == 1
        refuse_cells(cells, stray, f"which is not a date in the format {self.spelling}. {cure}")
        return by_cell(places, days)

    def _in(self, texts: pd.Series, spelling: str) -> np.ndarray:
        days = _read(texts, spelling)
        if "%y" in spelling:
            months = np.nan_to_num(np.floor(days)).astype("datetime64[D]").astype("datetime64[M]")
            moved = months - 1200 * ((_years(np.floor(days)) - self.first_year) // 100)
            days += (moved.astype("datetime64[D]") - months.astype("datetime64[D]")).astype(float)
        days[np.isnan(days)] = _read(texts[np.isnan(days)], _ISO)
        return days
