"""Opens a table of any format, which may be compressed."""

from pathlib import Path

from experiments.readers.delimited import read_delimited
from experiments.readers.parquet import read_parquet
from experiments.readers.paths import COMPRESSED, check_table, reading, require, unpacked
from experiments.readers.table import FileTable
from experiments.readers.wanted import Wanted
from experiments.readers.workbook import read_workbook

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


def read_table(path: Path, wanted: Wanted, contents: bytes | None = None) -> FileTable:
    """A member of an archive comes with its `contents`."""
    if library := "pyarrow" if path.is_dir() else _LIBRARIES.get(suffix(path)):
        require(library, "tables", path)
    if path.is_dir():
        return read_parquet(path, None)
    with reading(path, "a table"):
        if contents is None:
            check_table(path, path.stat().st_size)
            contents = path.read_bytes()
        contents = unpacked(path, contents, check_table)
    if library == "pyarrow":
        return read_parquet(path, contents)
    return (read_workbook if library else read_delimited)(path, contents, wanted)
