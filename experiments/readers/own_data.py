"""Opens `--data` for the `custom` experiments."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from experiments.harness.errors import UserError, UserFaults, listed
from experiments.readers import tables
from experiments.readers.file_folder import LEVELS, read_file_folder
from experiments.readers.npz import arrays_in
from experiments.readers.parquet import is_in_parts
from experiments.readers.paths import check_table, existing, listing, members
from experiments.readers.source import Source
from experiments.readers.table import FileTable
from experiments.readers.wanted import Wanted, whole_of
from fit_jax.data.cells.paths import FILE_KINDS, file_kind
from fit_jax.data.columns import key

_EXPECTED = (
    "tables (.csv, .tsv, .parquet, .xlsx), arrays (.npz, .npy, .h5ad), a folder or archive of tables, "
    "images or sounds, or tfds:NAME"
)
_ARRAYS = (".npz", ".npy")
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_UNREAD = {
    ".h5ad": "is an AnnData file, which cannot go beside other files. Give it alone",
    ".xls": "is in Excel's old format. Save it as .xlsx or .csv",
    ".ods": "is an OpenDocument sheet. Save it as .xlsx or .csv",
}


def open_data(data: str, id_name: str, labels: Sequence[str], image_size: int, **more: Any) -> Source:
    """Opens the data for what a command asks of it. The other arguments are the fields of `Wanted`."""
    wanted = Wanted(id_name, [name for name in labels if name], image_size, **more)
    if data.startswith("tfds:"):
        from experiments.readers.tfds import read_tfds  # Slow to import.

        return read_tfds(data.removeprefix("tfds:"), wanted)
    paths = [existing(part, _EXPECTED) for part in ([data] if Path(data).exists() else data.split(","))]
    if len(paths) == 1 and paths[0].suffix.casefold() == ".h5ad":
        from experiments.readers.h5ad import read_h5ad  # h5py is slow to import.

        return read_h5ad(paths[0], wanted)
    if (paths[0].is_dir() and not is_in_parts(paths[0])) or (len(paths) == 1 and _is_archive(paths[0])):
        if _holds_files(paths[0], files := _listing(paths[0]), wanted):
            return read_file_folder(paths[0], list(files), wanted)
        if paths[0].is_dir():
            return _folder(paths[0], wanted)
    for path in paths:
        if reason := _UNREAD.get(path.suffix.casefold()):
            raise UserError(f"--data: {path} {reason}.")
        if not (tables.is_table(path) or _is_array(path) or _is_archive(path) or is_in_parts(path)):
            raise UserError(f"--data: cannot tell what {path} is. Give {_EXPECTED}.")
    return _source(_tables([p for p in paths if not _is_array(p)], wanted), paths, wanted)


def named(source: Source, given: Mapping[str, str]) -> dict[str, str]:
    """Returns the flags that have a value, of their own or from the format."""
    names = {flag: name or next(iter(source.defaults.get(flag, ())), "") for flag, name in given.items()}
    return {flag: name for flag, name in names.items() if name}


def _is_array(path: Path) -> bool:
    return path.suffix.casefold() in _ARRAYS


def _is_archive(path: Path) -> bool:
    return path.name.casefold().endswith(_ARCHIVES)


def _is_data(path: Path) -> bool:
    """Returns whether a file among others is a table. A `.txt` is a note, and Excel's `~$` a lock."""
    is_table = tables.is_table(path) and tables.suffix(path) not in ("", ".txt")
    return is_table and not path.name.startswith((".", "~$"))


def _listing(path: Path) -> dict[Path, int]:
    return listing(path, lambda name: file_kind(name) or _is_data(Path(name)))


def _archived(path: Path, files: Mapping[Path, int]) -> dict[Path, int]:
    """Returns the size of each table among an archive's files."""
    if [file.name for file in files] == [path.stem] and not Path(path.stem).suffix:
        return dict(files)  # pandas names the one member after the archive.
    found = {file: size for file, size in files.items() if tables.is_table(file)}
    return {file: size for file, size in found.items() if _is_data(file)} or found


def _holds_files(path: Path, files: Mapping[Path, int], wanted: Wanted) -> bool:
    """Where tables and other files lie together, the names that the command asks for tell which are meant."""
    beside = [file for file in files if len(file.parts) == 1 and (_is_data(file) or _is_array(file))]
    if not (beside if path.is_dir() else _archived(path, files)):
        return True
    folders = {file.parent for file in files if file_kind(file.name)}
    if not folders or any(wanted.inputs.values()):
        return bool(folders) and all({*FILE_KINDS} & {*(layout or ())} for layout in wanted.inputs.values())
    if asked := {key(whole_of(name)) for name in (*wanted.labels, *wanted.inputs)} - {"label"}:
        return asked <= {*FILE_KINDS, *LEVELS}
    return len(folders - {Path()}) > 1


def _tables(paths: Sequence[Path], wanted: Wanted) -> list[FileTable]:
    faults, found = UserFaults(), []
    for path in paths:
        with faults.noted():
            if not _is_archive(path):
                found.append(tables.read_table(path, wanted))
                continue
            if not (sizes := _archived(path, _listing(path))):
                raise UserError(f"--data: {path} holds no table. Give an archive of images or sounds alone.")
            check_table(path, sum(sizes.values()))
            names = {file.name for file in sizes}
            for file, contents in sorted(members(path, names.__contains__)):
                if file.relative_to(path) in sizes:
                    found.append(tables.read_table(Path(file), wanted, contents))
    faults.refuse()
    return found


def _suffice(found: Sequence[FileTable], wanted: Wanted) -> bool:
    """Returns whether the tables have features, the label, and the columns that a model was trained on."""
    columns = {key(name) for table in found for name in table.names if name}
    labelled = all({key(name), key(whole_of(name))} & columns for name in wanted.labels[:1])
    known = set(map(key, wanted.known_columns)) <= columns
    return labelled and known and bool(columns - set(map(key, wanted.reserved)))


def _folder(path: Path, wanted: Wanted) -> Source:
    """If its `.csv` and `.tsv` files suffice, other files may be copies, and count only if they are named."""
    files = [file for file in sorted(path.glob("[!.]*")) if _is_data(file) or _is_array(file)]
    plain = _tables([file for file in files if file.suffix.casefold() in tables.PLAIN], wanted)
    others = [file for file in files if file.suffix.casefold() not in tables.PLAIN]
    if _suffice(plain, wanted):
        held = {key(name) for table in plain for name in (tables.stem(table.path), *table.names)}
        asked = set(map(key, wanted.inputs)) - held
        if left := [file.name for file in others if key(tables.stem(file)) not in asked]:
            message = f"These files of {path} are not read: {listed(left)}. To read one, list all in --data."
            warnings.warn(message, stacklevel=1)
        others = [file for file in others if file.name not in left]
    found = plain + _tables([file for file in others if not _is_array(file)], wanted)
    return _source(found, others, wanted)


def _source(found: Sequence[FileTable], paths: Sequence[Path], wanted: Wanted) -> Source:
    """Joins tables by id. Arrays have none, so their rows go side by side with those of one table."""
    if (paths := list(filter(_is_array, paths))) and len(found) > 1:
        raise UserError(f"--data: the rows of {paths[0]} have no ids, so it can go with one table only.")
    arrays, reserved = [array for path in paths for array in arrays_in(path)], set(map(key, wanted.reserved))
    names = [array.name for array in arrays if array.whole_file and key(array.name) not in reserved]
    if len(names) == len(arrays) == len(wanted.shapes) == 1 and not found:
        arrays = [arrays[0]._replace(name=next(iter(wanted.inputs)))]  # It is the model's input, by any name.
    defaults = {"modalities": names, "inputs": names if len(names) == 1 else []} if paths else {}
    return Source(wanted, found, arrays, **defaults)
