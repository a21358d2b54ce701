"""UTKFace: images whose names hold their labels, as `age_sex_race_timestamp.jpg`."""

import hashlib
import re
import zlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageOps

from experiments.harness.errors import UserError, as_user_error
from experiments.readers.paths import members
from fit_jax.data.images import eight_bits, opened
from fit_jax.data.media import ArchivedFile

_IMAGE = re.compile(r"(jpe?g|png)\s*$", re.IGNORECASE)
_LABELS = re.compile(r"\s*\d+_([01])_([0-4])_\d")


class Faces(NamedTuple):
    """Distinct images, sorted by name. Sex: 0 male, 1 female. Race: 0 white, 1 black, 2 to 4 others."""

    images: np.ndarray
    sex: np.ndarray
    race: np.ndarray
    checksums: np.ndarray  # of the files, since decoded pixels vary with the JPEG library
    malformed: int  # files skipped for their name
    repeats: int  # files dropped as copies of one that is kept
    conflicting: int  # files dropped because copies disagree on sex or race


def read_utkface(path: Path, size: int) -> Faces:
    """Reads a folder or archive of images of any size, cropped to a square and scaled to size×size×3."""
    copies = defaultdict(list)
    malformed = 0
    for file, contents in members(path, _IMAGE.search):
        if not (labels := _LABELS.match(file.name)):
            malformed += 1
            continue
        with as_user_error():
            image = eight_bits(opened(ArchivedFile.of(file, contents))).convert("RGB")
        small = np.asarray(ImageOps.fit(image, (size, size)))
        entry = file.name, int(labels[1]), int(labels[2]), small, zlib.crc32(contents)
        copies[hashlib.sha256(image.tobytes()).digest()].append(entry)
    if not copies:
        raise UserError(f"--data: {path} holds no images with names like 25_0_1_20170116174525125.jpg.")
    agreeing = [files for files in copies.values() if len({file[1:3] for file in files}) == 1]
    # Two crops of one photograph have one name, up to its first dot.
    named = sorted((min(files, key=lambda file: file[0]) for files in agreeing), key=lambda file: file[0])
    kept = list({file[0].partition(".")[0]: file for file in named}.values())
    total, consistent = sum(map(len, copies.values())), sum(map(len, agreeing))
    if not kept:
        raise UserError(f"--data: every image in {path} has a copy with other labels. Check the file names.")
    _, sex, race, images, checksums = map(np.array, zip(*kept, strict=True))
    repeats, conflicting = consistent - len(kept), total - consistent
    return Faces(images, sex, race, checksums.astype(np.uint32), malformed, repeats, conflicting)
