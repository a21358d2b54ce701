"""Finds the files behind `--data`, in a folder or an archive."""

import contextlib
import gzip
import io
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath, PurePosixPath

from experiments.harness.errors import UserError, first_line
from sweep_jax import memory
from sweep_jax.npz import DAMAGE, zip_entries

_MOST_BYTES = 2**31  # of one file in a folder or archive, unpacked
_BLOCK_BYTES = 2**24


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


def _check_size(name: PurePath, size: int) -> None:
    if size > (most := min(_MOST_BYTES, memory.host_bytes() // 4)):
        raise UserError(
            f"{name} is over the limit of {most / 1e9:.1f} GB for one such file. Use a smaller one."
        )


def unpacked(name: PurePath, contents: bytes) -> bytes:
    """What a file holds, whether or not it is a `.gz`."""
    if name.suffix.casefold() != ".gz":
        return contents
    with gzip.open(io.BytesIO(contents)) as stream:
        while stream.read(_BLOCK_BYTES):  # The format has no size to trust, so this counts before it keeps.
            _check_size(name, stream.tell())
    return gzip.decompress(contents)


def companions(path: Path, wanted: Callable[[str], object]) -> list[tuple[PurePath, bytes]]:
    """As `members`, for data that comes as a few files. If `path` is one of them, those beside it."""
    if path.is_file() and wanted(path.name):
        beside = [file for file in sorted(path.parent.iterdir()) if wanted(file.name) and file.is_file()]
        for file in beside:
            _check_size(file, file.stat().st_size)
        return [(file, file.read_bytes()) for file in beside]
    return list(members(path, wanted))


def members(path: Path, wanted: Callable[[str], object]) -> Iterator[tuple[PurePath, bytes]]:
    """The path and contents of each file with a `wanted` name, at any depth of a folder, zip or tar.

    Nothing is unpacked to disk. Hidden files, such as the `._` twins that macOS adds, are passed over.
    """

    def keep(member: str | Path) -> bool:
        name = PurePath(member).name
        return not name.startswith(".") and bool(wanted(name))

    def checked(member: str, size: int) -> PurePath:
        inside = PurePosixPath(member.lstrip("/"))
        if ".." in inside.parts:
            raise UserError(
                f"{path} holds {member}, which lies outside it. Pack it again from inside its folder."
            )
        if size > _BLOCK_BYTES:
            _check_size(path / inside, size)
        return path / inside

    with reading(path, "a folder, zip or tar archive"):
        if path.is_dir():
            for file in sorted(path.rglob("*")):
                if keep(file) and file.is_file():
                    yield checked(file.relative_to(path).as_posix(), file.stat().st_size), file.read_bytes()
        elif path.suffix.casefold() == ".zip":
            with zipfile.ZipFile(path) as archive:
                for entry in zip_entries(archive):
                    if keep(entry.filename) and not entry.is_dir():
                        name = checked(entry.filename, entry.file_size)
                        with reading(name, "a member of a zip archive"), archive.open(entry) as packed:
                            yield name, packed.read(entry.file_size + 1)
        else:
            with tarfile.open(path) as tar:
                for member in tar:
                    if keep(member.name) and member.isfile() and (stream := tar.extractfile(member)):
                        yield checked(member.name, member.size), stream.read()
                # tarfile takes a header that is cut short for the end, which is a block of zeros.
                if tar.fileobj is not None:
                    tar.fileobj.seek(tar.offset)
                    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                        raise EOFError("the archive ends early")
                    while tar.fileobj.read(_BLOCK_BYTES):  # Reaching the end checks the checksum.
                        pass
