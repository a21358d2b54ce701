"""Images that are labelled by the folders they lie in."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath

import numpy as np

from experiments.harness.errors import UserError, listed
from experiments.readers.images import is_image, looks_like_image, read_images
from experiments.readers.paths import is_hidden, members
from experiments.readers.source import Features, Layout, Source, Wanted

_LEVELS = ("folder", "parent", "grandparent")


def _images(path: Path) -> Iterator[tuple[PurePath, bytes]]:
    found = members(path, lambda name: is_image(name) or "." not in name, links=True)
    return ((file, contents) for file, contents in found if file.suffix or looks_like_image(contents))


class ImageFolder(Source):
    """`folder` is the name of the folder that holds an image, `parent` that of the one above, and so on."""

    names = ("image", *_LEVELS)
    defaults: Mapping[str, tuple[str, ...]] = {
        "inputs": ("image",),
        "modalities": ("image",),
        "group": ("folder",),
        "label": ("folder",),
    }

    def __init__(self, path: Path, held: Sequence[Path], wanted: Wanted) -> None:
        """`held` lists the files inside `path`, so that those which are not read can be counted."""
        self.where, self._wanted = str(path), wanted
        files = {file.relative_to(path): (file, contents) for file, contents in _images(path)}
        self._paths = sorted(inside for inside in files if not is_hidden(inside))
        if any(len(inside.parts) > 1 for inside in self._paths):  # An icon beside the classes is no sample.
            self._paths = [p for p in self._paths if len(p.parts) > 1 or p.suffix.casefold() != ".ico"]
        if not self._paths:
            raise UserError(f"--data: {path} holds no images, tables or arrays.")
        self._files = [files[inside] for inside in self._paths]
        if others := sorted(set(held) - set(self._paths)):
            kinds = [f"{n:,} {suffix}" for suffix, n in Counter(p.suffix or "other" for p in others).items()]
            message = f"{len(others):,} files in {path} are not read as images ({listed(kinds)})"
            warnings.warn(f"{message}, such as {others[0]}.", stacklevel=1)

    def features(self, flag: str, name: str, layout: Layout | None = None) -> Features:
        if not (layout and "image" in layout) and self.match(flag, name) != "image":
            raise UserError(f"--{flag}: '{name}' is a label. The images are named 'image'.")
        return Features("image", *read_images(self._files, self._wanted, layout))

    def labels(self, flag: str, name: str) -> np.ndarray:
        if (level := self.match(flag, name)) not in _LEVELS:
            raise UserError(f"--{flag}: '{name}' is not a label. Choose from: {', '.join(_LEVELS)}.")
        depth = _LEVELS.index(level) + 2
        if shallow := [path for path in self._paths if len(path.parts) < depth]:
            raise UserError(
                f"--{flag}: {shallow[0]} in {self.where} has no {level}. Sort the images into folders, or "
                "give a table of their paths and labels in --data."
            )
        return np.array([path.parts[-depth] for path in self._paths])

    def ids(self) -> np.ndarray:
        return np.array([path.as_posix() for path in self._paths])
