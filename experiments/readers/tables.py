"""Opens a table of any format, which may be compressed."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path

from experiments.harness.errors import UserError
from experiments.readers.delimited import read_delimited
from experiments.readers.parquet import read_parquet
from experiments.readers.paths import COMPRESSED, check_table, reading, unpacked
from experiments.readers.table import FileTable
from experiments.readers.workbook import read_workbook
from fit_jax.data.columns import key

PLAIN = (".csv", ".tsv")

_LIBRARIES = {".parquet": "pyarrow", ".pq": "pyarrow", ".xlsx": "openpyxl", ".xlsm": "openpyxl"}


def _bare(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.casefold() in COMPRESSED else path


def suffix(path: Path) -> str:
    """Returns the suffix of the format, as `.csv` for `a.CSV.gz`."""
    return _bare(path).suffix.casefold()


def stem(path: Path) -> str:
    return _bare(path).stem


def is_table(path: Path) -> bool:
    """Returns whether the name is a table's. pandas writes one to `data.gz` too."""
    return suffix(path) in (*PLAIN, ".txt", *_LIBRARIES) or (_bare(path) != path and not suffix(path))


def read_table(
    path: Path, expected: Iterable[str] = (), encoding: str = "utf-8", contents: bytes | None = None
) -> FileTable:
    """`expected` names columns by which to know the header. A member of an archive comes with `contents`."""
    library, keys = _LIBRARIES.get(suffix(path)), {key(name) for name in expected if name}
    if library and not importlib.util.find_spec(library):
        raise UserError(f"{path} needs the `tables` extra: run `pip install '.[tables]'` in a clone.")
    with reading(path, "a table"):
        if contents is None:
            check_table(path, path.stat().st_size)
            contents = path.read_bytes()
        contents = unpacked(path, contents, check_table)
    if library == "pyarrow":
        return read_parquet(path, contents)
    if library == "openpyxl":
        return read_workbook(path, contents, keys)
    return read_delimited(path, contents, encoding, keys)
