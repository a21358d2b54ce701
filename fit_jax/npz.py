"""Reads one array of an `.npz` file, without pickles and without trusting the size that it declares."""

import lzma
import math
import struct
import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from sweep_jax import memory

# What zipfile, its decompressors and NumPy's parser raise for bytes that are not as they were written.
DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, SyntaxError, OverflowError),
    *(struct.error, tokenize.TokenError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)
OBJECTS = "it holds Python objects"

_MAPPED_BYTES = 2**26
_ENTRY_START = b"PK\1\2"


def zip_entries(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Returns the entries after checking them. A zip's directory has no checksum to reveal damage."""
    for entry in archive.infolist():
        archive.open(entry).close()  # This compares the name with that in the member's own header.
        if _ENTRY_START in entry.extra + entry.comment:
            raise zipfile.BadZipFile("its list of contents is damaged")
    return archive.infolist()


def npz_names(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [entry.filename.removesuffix(".npy") for entry in zip_entries(archive)]


def npz_array(path: Path, name: str, mapped: bool = False) -> np.ndarray:
    """Reads the array `name`. With `mapped`, a large uncompressed array is memory-mapped."""
    with zipfile.ZipFile(path) as archive, archive.open(entry := archive.getinfo(f"{name}.npy")) as file:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, by_column, dtype = header(file)
        if dtype.hasobject:
            raise ValueError(OBJECTS)
        start, size = file.tell(), math.prod(shape) * max(dtype.itemsize, 1)
        if start + size != entry.file_size:
            raise ValueError(f"it declares shape {shape}, but holds {entry.file_size - start:,} bytes")
        if mapped and size > _MAPPED_BYTES and entry.compress_type == zipfile.ZIP_STORED:
            while file.read(_MAPPED_BYTES // 4):  # Reaching the end checks the checksum.
                pass
            return np.memmap(path, dtype, "r", _offset(path, entry) + start, shape, "F" if by_column else "C")
        cure = "Save it with np.savez, which does not compress, so that it can stay on disk."
        memory.require(size, f"Array '{name}' of {path}", cure if mapped else "Use a larger machine.")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _offset(path: Path, entry: zipfile.ZipInfo) -> int:
    """Returns where a member's bytes start: after its header's 30 bytes, name and extra field."""
    with path.open("rb") as file:
        file.seek(entry.header_offset + 26)
        return entry.header_offset + 30 + sum(struct.unpack("<2H", file.read(4)))
