"""IDX files, the format of MNIST and its look-alikes."""

import math
import re
from pathlib import Path, PurePath

import numpy as np

from experiments.harness.errors import UserError
from experiments.readers.paths import companions, reading, unpacked

_NAME = re.compile(r"(.*?)(images|labels)[-_.]idx[13][-_.]ubyte(\.gz)?", re.IGNORECASE)


def _array(path: PurePath, contents: bytes, axes: int) -> np.ndarray:
    with reading(path, "an IDX file"):
        contents = unpacked(path, contents)
        if contents[:4] != bytes([0, 0, 8, axes]):
            raise ValueError(f"it does not start as an array of bytes with {axes} axes does")
        shape = np.frombuffer(contents, ">u4", axes, offset=4).tolist()
        values = np.frombuffer(contents, np.uint8, offset=4 + 4 * axes)
        if len(values) != math.prod(shape):
            raise ValueError(f"it declares shape {shape}, but holds {len(values)} values")
        return values.reshape(shape)


def read_idx(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Reads N×H×W images and their labels from a folder or archive of pairs of files, or from one pair."""
    one = _NAME.fullmatch(path.name) if path.is_file() else None
    sets: dict[tuple[PurePath, str], dict[str, tuple[PurePath, bytes]]] = {}
    for file, contents in companions(path, _NAME.fullmatch):
        name = _NAME.fullmatch(file.name.casefold())
        if name and (not one or name[1] == one[1].casefold()):
            # Unpacking can leave each file in a folder of its own name, or beside its packed twin.
            folder = file.parent.parent if _NAME.fullmatch(file.parent.name) else file.parent
            sets.setdefault((folder, name[1]), {}).setdefault(name[2], (file, contents))
    if not sets:
        raise UserError(f"--data: {path} holds no IDX files with names like t10k-images-idx3-ubyte.gz.")
    if len(folders := sorted({str(folder) for folder, _ in sets})) > 1:
        raise UserError(f"--data: IDX files lie in both {folders[0]} and {folders[1]}. Give one of them.")
    images, labels = [], []
    for _, pair in sorted(sets.items()):
        if missing := {"images", "labels"} - set(pair):
            raise UserError(f"{next(iter(pair.values()))[0]} needs its file of {missing.pop()} beside it.")
        images.append(_array(*pair["images"], axes=3))
        labels.append(_array(*pair["labels"], axes=1))
        if len(images[-1]) != len(labels[-1]):
            raise UserError(f"{pair['images'][0]} has {len(images[-1])} images for {len(labels[-1])} labels.")
        if images[-1].shape[1:] != images[0].shape[1:]:
            raise UserError(f"The images of {pair['images'][0]} differ in size from the rest. Give one file.")
    return np.concatenate(images), np.concatenate(labels)
