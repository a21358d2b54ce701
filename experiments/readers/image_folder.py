"""Images that are labelled by the folders they lie in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from experiments.harness.errors import UserError
from experiments.readers.images import is_image, read_images
from experiments.readers.paths import members
from experiments.readers.source import Features, Source

_LEVELS = ("folder", "parent", "grandparent")


class ImageFolder(Source):
    """`folder` is the name of the folder that holds an image, `parent` that of the one above, and so on."""

    names = ("image", *_LEVELS)
    defaults: Mapping[str, tuple[str, ...]] = {
        "inputs": ("image",),
        "modalities": ("image",),
        "group": ("folder",),
        "label": ("folder",),
    }

    def __init__(self, path: Path, image_size: int) -> None:
        self.where, self._size = str(path), image_size
        found = ((file, file.relative_to(path), contents) for file, contents in members(path, is_image))
        # Hidden folders hold copies, such as Jupyter's.
        files = sorted(entry for entry in found if not any(p.startswith(".") for p in entry[1].parts))
        if not files:
            raise UserError(f"--data: {path} holds no images and no .csv or .tsv file.")
        self._files, self._paths = [(file, contents) for file, _, contents in files], [f[1] for f in files]

    def features(self, flag: str, name: str, layout: Mapping[str, Any] | None = None) -> Features:
        if not (layout and "image" in layout) and self.match(flag, name) != "image":
            raise UserError(f"--{flag}: '{name}' is a label. The images are named 'image'.")
        values = read_images(self._files, self._size, layout and layout.get("image"))  # type: ignore[arg-type]
        return Features("image", values, {"image": values.shape[1:]})

    def labels(self, flag: str, name: str) -> np.ndarray:
        if (level := self.match(flag, name)) not in _LEVELS:
            raise UserError(f"--{flag}: '{name}' is no label. Choose from: {', '.join(_LEVELS)}.")
        depth = _LEVELS.index(level) + 2
        if shallow := [path for path in self._paths if len(path.parts) < depth]:
            raise UserError(
                f"--{flag}: {shallow[0]} in {self.where} has no {level}. Sort the images into folders, or "
                "give a table of their paths and labels in --data."
            )
        return np.array([path.parts[-depth] for path in self._paths])

    def ids(self) -> np.ndarray:
        return np.array([path.as_posix() for path in self._paths])
