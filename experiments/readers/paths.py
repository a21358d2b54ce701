"""Finds the files behind `--data`, in a folder or an archive."""

import contextlib
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from experiments.harness.errors import UserError

_DAMAGE = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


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
    try:
        yield
    except _DAMAGE + errors as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".:")
        raise UserError(
            f"Cannot read {name} as {expected} ({reason}). Check that the file is whole."
        ) from error


def companions(path: Path, wanted: Callable[[str], object]) -> list[tuple[PurePath, bytes]]:
    """As `members`, for data that comes as a few files. If `path` is one of them, those beside it."""
    if path.is_file() and wanted(path.name):
        return [(f, f.read_bytes()) for f in sorted(path.parent.iterdir()) if wanted(f.name) and f.is_file()]
    return list(members(path, wanted))


def members(path: Path, wanted: Callable[[str], object]) -> Iterator[tuple[PurePath, bytes]]:
    """The path and contents of each file with a `wanted` name, at any depth of a folder, zip or tar.

    Nothing is unpacked to disk. Hidden files, such as the `._` twins that macOS adds, are passed over.
    """

    def keep(member: str | Path) -> bool:
        name = PurePath(member).name
        return not name.startswith(".") and bool(wanted(name))

    with reading(path, "a folder, zip or tar archive"):
        if path.is_dir():
            for file in sorted(path.rglob("*")):
                if keep(file) and file.is_file():
                    yield file, file.read_bytes()
        elif path.suffix.casefold() == ".zip":
            with zipfile.ZipFile(path) as archive:
                for entry in archive.infolist():
                    if keep(entry.filename) and not entry.is_dir():
                        yield path / entry.filename, archive.read(entry)
        else:
            with tarfile.open(path) as tar:
                for member in tar:
                    if keep(member.name) and member.isfile() and (stream := tar.extractfile(member)):
                        yield path / member.name, stream.read()
                # tarfile takes a header that is cut short for the end, which is a block of zeros.
                if tar.fileobj is not None:
                    tar.fileobj.seek(tar.offset)
                    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                        raise EOFError("the archive ends early")
