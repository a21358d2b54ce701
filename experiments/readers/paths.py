"""Finds the files behind `--data`, in a folder or an archive."""

import bz2
import contextlib
import gzip
import importlib.util
import io
import lzma
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from experiments.harness.errors import UserError, first_line
from fit_jax.npz import DAMAGE, zip_entries
from sweep_jax import memory

COMPRESSED: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}

_MAX_BYTES = 2**31  # of one file in a folder or archive, unpacked
_BLOCK_BYTES = 2**24
_BYTES_PER_BYTE = 8  # of memory, for each of a table's file


def existing(data: str, expected: str) -> Path:
    """`--data` as a path that exists. `expected` describes what it should be."""
    if not data:
        raise UserError(f"This experiment needs --data: {expected}.")
    if not Path(data).exists():
        raise UserError(f"--data: {data} does not exist. Give {expected}.")
    return Path(data)


@contextlib.contextmanager
def reading(name: object, expected: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns a failure to decode into a message that names the file."""
    damage: tuple[type[Exception], ...] = (*DAMAGE, tarfile.TarError, *errors)
    try:
        yield
    except damage as error:
        raise UserError(
            f"Cannot read {name} as {expected} ({first_line(error)}). Check that the file is whole."
        ) from error


def require(library: str, extra: str, name: object) -> None:
    if not importlib.util.find_spec(library):
        raise UserError(f"{name} needs the `{extra}` extra: run `pip install '.[{extra}]'` in a clone.")


def check_size(name: PurePath, size: int) -> None:
    if size > (most := min(_MAX_BYTES, memory.host_bytes() // 4)):
        raise UserError(
            f"{name} is over the limit of {most / 1e9:.1f} GB for one such file. Use a smaller one."
        )


def check_table(name: PurePath, size: int) -> None:
    memory.require(_BYTES_PER_BYTE * size, f"The table {name}", "Save it with np.savez.")


def unpacked(name: PurePath, contents: bytes, check: Callable[[PurePath, int], None] = check_size) -> bytes:
    """Returns what a file holds, whether or not it is compressed. `check` may set a lower limit."""
    if not (library := COMPRESSED.get(name.suffix.casefold())):
        return contents
    with library.open(io.BytesIO(contents)) as stream:
        while stream.read(_BLOCK_BYTES):  # The formats have no size to trust, so this counts before it keeps.
            check_size(name, stream.tell())
            check(name, stream.tell())
    return library.decompress(contents)


def _files(folder: Path, links: bool) -> list[Path]:
    """Lists a folder at any depth. With `links` it enters linked folders, but none twice."""
    found, trees = [], [folder.resolve()]
    for parent, folders, files in os.walk(folder, followlinks=links):
        folders.sort()
        for name in [name for name in folders if links and Path(parent, name).is_symlink()]:
            target = Path(parent, name).resolve()
            if any(target.is_relative_to(tree) or tree.is_relative_to(target) for tree in trees):
                folders.remove(name)
            else:
                trees.append(target)
        found += [Path(parent, name) for name in files]
    return sorted(found)


def _entries(path: Path, links: bool) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    """Yields the name and size of each file in a folder, zip or tar, and what reads it."""
    if path.is_dir():
        for file in filter(Path.is_file, _files(path, links)):
            yield file.relative_to(path).as_posix(), file.stat().st_size, file.read_bytes
    elif path.suffix.casefold() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for entry in (entry for entry in zip_entries(archive) if not entry.is_dir()):
                yield entry.filename, entry.file_size, partial(archive.open(entry).read, entry.file_size + 1)
    else:
        with tarfile.open(path) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                yield member.name, member.size, tar.extractfile(member).read  # type: ignore[union-attr]
            # tarfile takes a header that is cut short for the end, which is a block of zeros.
            stream: Any = tar.fileobj
            stream.seek(tar.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("the archive ends early")
            while stream.read(_BLOCK_BYTES):  # Reaching the end checks the checksum.
                pass


def listing(path: Path, limited: Callable[[str], object]) -> dict[Path, int]:
    """Returns the size of each file in a folder, zip or tar that is not hidden, by its path inside.

    A file whose name is `limited` is going to be read, so a tar is refused as soon as one is too large.
    """
    sizes = {}
    with reading(path, "a folder, zip or tar archive"):
        for name, size, _ in _entries(path, links=True):
            if size > _BLOCK_BYTES and limited(name) and not path.is_dir():  # Passing it would unpack it.
                check_size(path / name.lstrip("/"), size)
            sizes[Path(name.lstrip("/"))] = size
    return {file: size for file, size in sizes.items() if not is_hidden(file)}


def is_hidden(inside: PurePath) -> bool:
    """Hidden folders hold copies, such as Jupyter's."""
    return any(part.startswith(".") and part != ".." for part in inside.parts)


def companions(path: Path, wanted: Callable[[str], object]) -> list[tuple[PurePath, bytes]]:
    """As `members`, for data that comes as a few files. If `path` is one of them, those beside it."""
    if path.is_file() and wanted(path.name):
        beside = [file for file in sorted(path.parent.iterdir()) if wanted(file.name) and file.is_file()]
        for file in beside:
            check_size(file, file.stat().st_size)
        return [(file, file.read_bytes()) for file in beside]
    return list(members(path, wanted))


def members(
    path: Path, wanted: Callable[[str], object], links: bool = False
) -> Iterator[tuple[PurePath, bytes]]:
    """The path and contents of each file with a `wanted` name, at any depth of a folder, zip or tar.

    Nothing is unpacked to disk. Hidden files, such as the `._` twins that macOS adds, are passed over.
    With `links`, linked folders are entered.
    """
    with reading(path, "a folder, zip or tar archive"):
        for name, size, read in _entries(path, links):
            if (inside := PurePosixPath(name.lstrip("/"))).name.startswith(".") or not wanted(inside.name):
                continue
            if ".." in inside.parts:
                raise UserError(f"{path} holds {name}, which lies outside it. Pack it again from inside.")
            if size > _BLOCK_BYTES:
                check_size(path / inside, size)
            with reading(path / inside, "a file"):
                yield path / inside, read()
