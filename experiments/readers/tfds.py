"""Data sets of tensorflow-datasets, which is an extra."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from experiments.harness.errors import UserError, first_line
from experiments.readers.labelled import SPLITS
from experiments.readers.paths import require
from experiments.readers.source import Array, Source
from experiments.readers.table import FileTable
from experiments.readers.wanted import Wanted
from fit_jax.data.images import eight_bits, stretched, usual_shape


def _loaded(tfds: Any, name: str) -> tuple[Mapping[str, Any], Any]:
    """Returns the splits and their description. `tfds.load` prepares a format that only TensorFlow reads."""
    builder = tfds.builder(name)
    if builder.is_prepared() and builder.info.file_format == tfds.core.FileFormat.TFRECORD:
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):  # It is too late if TensorFlow has started.
            tf.config.set_visible_devices([], "GPU")
        return tfds.as_numpy(builder.as_dataset()), builder.info
    config = {"download_config": tfds.download.DownloadConfig(try_download_gcs=False)}
    parts = tfds.data_source(name, download_and_prepare_kwargs=config)
    return parts, next(iter(parts.values())).dataset_info


def read_tfds(name: str, wanted: Wanted) -> Source:
    """Gives its training, validation and test splits, end to end. The label `split` tells which is which."""
    require("tensorflow_datasets", "tfds", "tfds:NAME")
    import tensorflow_datasets as tfds

    where = Path(f"tfds:{name}")
    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # It would ask Google's storage for a prepared copy.
    try:
        with contextlib.redirect_stdout(sys.stderr):
            parts, info = _loaded(tfds, name)
    except Exception as error:  # Each data set's builder fails in its own way.
        raise UserError(f"--data: cannot load {where} ({first_line(error)}). Check its name.") from error
    parts = {part: rows for part, rows in parts.items() if part in SPLITS} or parts

    def cells(key: str) -> Iterator[Any]:
        return (example[key] for rows in parts.values() for example in rows)

    def pictures(key: str) -> Iterator[Image.Image]:
        return (Image.fromarray(x[..., 0] if x.shape[2] == 1 else x) for x in cells(key))

    def column(key: str) -> np.ndarray:
        if isinstance(info.features[key], tfds.features.Image):
            shape = wanted.shapes.get(key) or usual_shape(pictures(key), wanted.image_size)
            return np.stack([stretched(eight_bits(image), shape) for image in pictures(key)])
        if len(set(map(np.shape, values := list(cells(key))))) > 1:
            raise UserError(f"--data: '{key}' of {where} differs in shape between samples.")
        if isinstance(info.features[key], tfds.features.ClassLabel):
            return np.array([*info.features[key].names, ""])[values]  # −1 marks a missing label.
        return np.strings.decode(array, "utf-8") if (array := np.array(values)).dtype.kind == "S" else array

    rows = [(f"{part}/{row}", str(part)) for part, rows in parts.items() for row in range(len(rows))]
    inputs, label = ([key] for key in info.supervised_keys or ("image", "label"))
    defaults = {"inputs": inputs, "modalities": inputs, "group": label, "label": label}
    defaults |= {"split": ["split"]} if {"train", "test"} <= set(parts) else {}
    arrays = [Array(key, where, partial(column, key)) for key in info.features]
    return Source(wanted, [FileTable(where, pd.DataFrame(rows, columns=["", "split"]))], arrays, **defaults)
