"""Images or sounds that are labelled by the folders they lie in."""

import io
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from experiments.harness.errors import UserError, listed
from experiments.readers.paths import is_hidden, members
from experiments.readers.source import Array, Source
from experiments.readers.table import FileTable
from experiments.readers.wanted import Wanted
from fit_jax.data.cells.paths import FILE_KINDS, file_kind
from fit_jax.data.columns import key
from fit_jax.data.images import formats
from fit_jax.data.media import ArchivedFile

LEVELS = ("folder", "parent", "grandparent")


def _looks_like_image(contents: bytes) -> bool:
    """Returns whether Pillow knows the format of a file that has no suffix."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(Image.open(io.BytesIO(contents), formats=formats()))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        return isinstance(error, Image.DecompressionBombError)


def read_file_folder(path: Path, held: Sequence[Path], wanted: Wanted) -> Source:
    """`folder` is the name of the folder that holds a file, `parent` that of the one above, and so on.

    `held` lists the files inside `path`, so that those which are not read can be counted. Where there
    are both images and sounds, it reads those that the command asks for, or else the more numerous.
    """
    layouts = (key(each) for name, layout in wanted.inputs.items() for each in layout or [name])
    asked = [kind for kind in layouts if kind in FILE_KINDS]
    kind = asked[0] if asked else max(FILE_KINDS, key=[file_kind(file.name) for file in held].count)
    noun = "images" if kind == "image" else "sounds"

    def may_be_read(name: str) -> bool:
        return file_kind(name) == kind or (kind == "image" and "." not in name)

    files = {
        file.relative_to(path): str(file) if path.is_dir() else ArchivedFile.of(file, contents)
        for file, contents in members(path, may_be_read, links=True)
        if not is_hidden(file.relative_to(path)) and (file.suffix or _looks_like_image(contents))
    }
    if any(len(inside.parts) > 1 for inside in files):  # An icon beside the classes is no sample.
        files = {p: file for p, file in files.items() if len(p.parts) > 1 or p.suffix.casefold() != ".ico"}
    if not (paths := sorted(files)):
        raise UserError(f"--data: {path} holds no {noun}, tables or arrays.")
    if others := sorted(set(held) - set(paths)):
        kinds = [f"{n:,} {suffix}" for suffix, n in Counter(p.suffix or "other" for p in others).items()]
        message = f"{len(others):,} files in {path} are not read as {noun} ({listed(kinds)})"
        warnings.warn(f"{message}, such as {others[0]}.", stacklevel=1)

    def level(name: str) -> np.ndarray:
        if shallow := [inside for inside in paths if len(inside.parts) <= LEVELS.index(name) + 1]:
            cure = f"Sort the {noun} into folders, or give a table of their paths and labels."
            raise UserError(f"--data: {shallow[0]} in {path} has no {name}. {cure}")
        return np.array([inside.parts[-2 - LEVELS.index(name)] for inside in paths])

    cells = pd.DataFrame({kind: [files[inside] for inside in paths]}, dtype=object)
    arrays = [Array(kind, path, lambda: cells, layout=wanted.layout_of_files(kind))]
    arrays += [Array(name, path, partial(level, name)) for name in LEVELS]
    ids = FileTable(path, pd.DataFrame({"": [inside.as_posix() for inside in paths]}))
    return Source(wanted, [ids], arrays, inputs=[kind], modalities=[kind], group=["folder"], label=["folder"])
