"""Numbers as people write them: with either decimal mark, as amounts, and as times of day or durations."""

import contextlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from fit_jax.data.cells.base import BLANKS, by_cell

CURRENCIES = "$€£¥₹"
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_MARKS = "decimal marks"  # the key in a frame's `attrs`
_SAMPLE_CELLS = 2**17
# A number on a line of its own whose mark cannot separate thousands, as 0,5 and unlike 1,250.
_DECIMAL = {
    mark: re.compile(rf"^ *[-+−]?(?![1-9]\d{{0,2}}[{mark}]\d{{3}} *$)\d*[{mark}]\d+([eE][-+]?\d+)? *$", re.M)
    for mark in ".,"
}
_PLAIN = {mark: re.compile(rf"[0-9eE+\n {mark}-]*") for mark in ".,"}
_DIGITS = {
    ".": re.compile(r"([1-9]\d{0,2}([,'’\s]\d{3})+|[1-9]\d?(,\d\d)+,\d{3}|\d*)(\.\d*)?"),
    ",": re.compile(r"([1-9]\d{0,2}([.'’\s]\d{3})+|\d*)(,\d+)?"),
}
_SPANS = "(?:second|minute|hour|week|month|year)s?"
_AMOUNT = re.compile(
    rf"([-+]?)([{CURRENCIES}]|USD|EUR|GBP|CHF|)\s?([-+]?)([.,]?\d(?:[\d.,'’\s]*\d)?\.?)([eE][-+]?\d+)?"
    rf"(\s?[%{CURRENCIES}]|\s?°[CF]?|\s(?:[A-Za-z]{{1,3}}|{_SPANS})|(?!st|nd|rd|th)[a-z]{{2,3}})?"
)
_TIME = r"(\d+)(?::|\.(?=\d\d\.))([0-5]\d)(?:[:.]([0-5]\d(?:\.\d+)?))? ?([AP]M)?"
_DURATION = re.compile(r"P(\d+D)?T(\d+[HMS])+|\d+h ?\d+m(in)?( ?\d+s)?|\d+m(in)? ?\d+s")
_CLOCK = re.compile(rf"(?:(-?\d+) days?,? ?\+?|(-))?(?:{_TIME})?", re.IGNORECASE)


def decimal_marks(cells: Iterable[object]) -> str:
    """Returns the marks that some cell has where they cannot separate thousands, as in 0,5."""
    text = "\n".join(cell for cell in cells if isinstance(cell, str))
    return "".join(mark for mark in ".," if mark in text and _DECIMAL[mark].search(text))


def with_decimal_marks(table: pd.DataFrame, parsed: str = "") -> pd.DataFrame:
    """Notes the table's marks, for columns that show none. `parsed` has those of cells that were text."""
    if _MARKS in table.attrs or not (written := np.array([each.kind == "O" for each in table.dtypes])).any():
        return table
    cells = table.iloc[: _SAMPLE_CELLS // written.sum() + 1, written].to_numpy(object).ravel()
    table = table.copy(deep=False)
    table.attrs = {_MARKS: "".join(set(parsed + decimal_marks(cells)))}
    return table


def plain(cells: pd.Series, codes: bool = False) -> np.ndarray | None:
    """Quickly reads text that is all plain numbers, or gives None. With `codes`, 007 is no number."""
    with contextlib.suppress(TypeError, ValueError):
        places, values = pd.factorize(cells.to_numpy(object))
        text = "\n".join(values)
        mark = "," if "," in text else "."
        clear = mark not in text or cells.attrs.get(_MARKS) == mark or _DECIMAL[mark].search(text)
        if clear and _PLAIN[mark].fullmatch(text) and not (codes and re.search(r"\n0\d+\n", f"\n{text}\n")):
            values = [each.replace(",", ".") for each in values] if mark == "," else values
            return by_cell(places, values)  # `pd.to_numeric` would lose the last digit.
    return None


def _seconds(text: str) -> float:
    if _DURATION.fullmatch(text):
        return pd.to_timedelta(text, errors="coerce").total_seconds()
    if not (found := _CLOCK.fullmatch(text)):
        return np.nan
    days, minus, hours, minutes, seconds, half = found.groups(0)
    hours = int(hours) % 12 + 12 * (half.upper() == "PM") if half else int(hours)  # type: ignore[union-attr]
    return (-1 if minus else 1) * (((int(days) * 24 + hours) * 60 + int(minutes)) * 60 + float(seconds))


def _readings(text: str) -> tuple[float, float, str, str]:
    """Returns a text's values with a decimal point and with a decimal comma, its digits and its unit."""
    if text.lower() in BLANKS:
        return np.nan, np.nan, "", ""
    text = f"-{text[1:-1]}" if text[0] + text[-1] == "()" else text.replace("−", "-")
    values, digits, unit = [np.nan, np.nan], "", ""
    if (found := _AMOUNT.fullmatch(text)) and not (found[1] and found[3]):
        digits, unit = found[4], found[2] + re.sub(r"(?<=\w{4})s$", "", (found[6] or "").strip())
        scale = 100 if unit == "%" else 1
        for place, mark in enumerate(".,"):
            if _DIGITS[mark].fullmatch(digits):
                number = re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".")
                values[place] = float(found[1] + found[3] + number + (found[5] or "")) / scale
    if np.isnan(values[0]) and np.isnan(values[1]):
        return (seconds := _seconds(text)), seconds, "", ""
    return values[0], values[1], digits, unit


class Amounts(NamedTuple):
    """What some texts spell.

    Attributes:
        values: The numbers, with NaN where a text is none. A time or a duration is in seconds.
        ambiguous: Marks the texts such as 1,250 whose decimal mark nothing settles.
        units: The currency, unit or per cent sign of each.
        decimal: The decimal mark, if the other mark separates thousands in these texts.
    """

    values: np.ndarray
    ambiguous: np.ndarray
    units: pd.Series
    decimal: str


def amounts(texts: pd.Series, column: pd.Series, decimal: str = "") -> Amounts:
    """Reads a column's distinct texts. Their own decimal mark counts, then `decimal`, then the table's."""
    read = pd.DataFrame(list(map(_readings, texts)), columns=[".", ",", "digits", "unit"], dtype=object)
    point, comma = read["."].to_numpy(float), read[","].to_numpy(float)
    doubtful = abs(point - comma) > 0
    marks = "".join(mark for mark in ".," if read[mark].notna()[np.isnan(point + comma)].any()) or decimal
    if not marks and doubtful.any():
        marks = _likely_mark(read, doubtful, column.attrs.get(_MARKS, ""))
    values = np.where(np.isnan(point) | (doubtful & (marks == ",")), comma, point)
    grouped = len(marks) == 1 and any(("," if marks == "." else ".") in digits for digits in read.digits)
    return Amounts(values, doubtful & (len(marks) != 1), read.unit, marks if grouped else "")


def _likely_mark(read: pd.DataFrame, doubtful: np.ndarray, of_table: str) -> str:
    """Returns the decimal mark, if any is clear, of a column whose marks all have three digits after them."""
    marked, bare = read.digits[doubtful], read.digits[read.digits.str.isdecimal().astype(bool)]
    if len(seen := set(marked.str[-4])) > 1:
        return ""
    if (mark := seen.pop()) == of_table:
        return mark
    # Whoever writes decimals pads all of them with zeros, or none. And 980 is near 1,020, but not 1.02.
    signs = [len(bare) and marked.str.endswith("0").any(), (bare.str.len() == 3).any()]
    if mark == ",":
        return "." if any(signs) or read.unit.isin(list("$£¥₹")).any() else ""
    return "," if all(signs) else "" if of_table else "."
