"""UCI Adult: `adult.data` and `adult.test`."""

import re
from pathlib import Path, PurePath

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.readers.paths import companions, reading, unpacked

NUMBERS = ["age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hours_per_week"]
_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week"),
    *("native_country", "income"),
]
_LABELS = {"sex": ["female", "male"], "income": ["<=50k", ">50k"]}
_NAME = re.compile(r"adult\.(data|test)(\.txt|\.csv)?(\.gz)?", re.IGNORECASE)


def _is_record(row: list[str]) -> bool:
    """Returns whether a line was meant as data, even if it is cut short or a field is wrong."""
    numbers = [field.isdecimal() for field in row]
    return len(row) > 1 and (numbers[0] or sum(numbers) > 2)


def _table(path: PurePath, contents: bytes) -> pd.DataFrame:
    with reading(path, "UTF-8 text"):
        text = unpacked(path, contents).decode("utf-8-sig")
    # No field of this data set holds a separator or a quotation mark. The index counts the file's lines.
    lines = pd.Series(["", *text.casefold().replace('"', "").splitlines()], dtype=str)
    fields = lines[lines.str.contains(r"[^\s,;]")].str.strip().str.split(r" *[,;\t] *", regex=True)
    records = fields.map(_is_record).astype(bool)
    fields = fields[records.cummax()]  # Above the first record lie comments, titles and headers.
    if fields.empty:
        raise UserError(f"{path} holds no rows of the Adult data. Use UCI's file as it comes.")

    def require(valid: pd.Series, problem: str) -> None:
        if not valid.all():
            raise UserError(f"{path}, line {valid.idxmin()}: {problem}. Use UCI's file as it comes.")

    require(fields.map(len) == len(_COLUMNS), f"a row needs {len(_COLUMNS)} fields")
    table = pd.DataFrame(fields.tolist(), fields.index, _COLUMNS).replace("", "?")
    for name in NUMBERS:
        table[name] = pd.to_numeric(table[name], errors="coerce").astype(float)
        require(np.isfinite(table[name]) & (table[name] >= 0), f"{name} must be a number from 0 up")
    for name, values in _LABELS.items():
        codes = {value: code for code, value in enumerate(values)}
        table[name] = table[name].str.removesuffix(".").map(codes)
        require(table[name].notna(), f"{name} must be {' or '.join(values)}")
    return table.reset_index(drop=True)


def read_adult(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Reads the training and the test table from a folder, UCI's zip, or either file beside the other.

    `sex` is 1 for male, and `income` 1 for above 50K. A missing category stays `?`.
    """
    found = companions(path, _NAME.fullmatch)
    tables = []
    for name in ("adult.data", "adult.test"):
        copies = [(file, _table(file, data)) for file, data in found if file.name.casefold().startswith(name)]
        if not copies:
            raise UserError(f"--data: {path} has no {name}. Give the folder or zip with UCI's two files.")
        if odd := [file for file, table in copies if not table.equals(copies[0][1])]:
            raise UserError(f"--data: {copies[0][0]} and {odd[0]} differ. Keep one of them.")
        tables.append(copies[0][1])
    return tables[0], tables[1]
