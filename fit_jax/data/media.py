"""Opens the files of images and sounds that a table names, on disk or in an archive."""

import contextlib
import functools
import hashlib
import io
import stat
import time
from collections.abc import Iterator
from pathlib import Path

_SETTLED_SECONDS = 3  # A file that is newer may change again without a change in its times.


class ArchivedFile(str):
    """The path of a file inside an archive, which carries the file's contents."""

    contents: bytes

    @classmethod
    def of(cls, path: object, contents: bytes) -> "ArchivedFile":
        packed = cls(path)
        packed.contents = contents
        return packed


def _on_disk(path: object) -> Path:
    """A pipe or a device is refused too, since reading it may never end."""
    file = Path(str(path).strip())
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISREG(file.stat().st_mode):
            return file
    raise FileNotFoundError(file)


def open_file(path: object) -> io.BufferedIOBase:
    return io.BytesIO(path.contents) if isinstance(path, ArchivedFile) else _on_disk(path).open("rb")


def digest(path: object) -> str:
    """Returns the SHA-256 of a file's contents. A file that has not changed is read only once."""
    if isinstance(path, ArchivedFile):
        return hashlib.sha256(path.contents).hexdigest()
    status = (file := _on_disk(path)).stat()
    if time.time() - max(status.st_mtime, status.st_ctime) < _SETTLED_SECONDS:
        return _digest.__wrapped__(str(file))
    return _digest(str(file.absolute()), status.st_ino, status.st_size, status.st_mtime, status.st_ctime)


@functools.lru_cache(2**18)
def _digest(path: str, *status: float) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def not_a_file(path: object) -> ValueError:
    return ValueError(f"{path} is not a file. If these are only names, leave the column out.")


@contextlib.contextmanager
def in_row(row: object) -> Iterator[None]:
    """Adds the row to what a `ValueError` says of a file."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{error} It is named in row {row}.") from error
