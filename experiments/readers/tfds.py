"""Data sets of tensorflow-datasets, which is an extra."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from experiments.harness.errors import UserError, first_line
from experiments.readers.images import stacked
from experiments.readers.labelled import SPLITS
from experiments.readers.source import Features, Source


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


class TfdsSource(Source):
    """Its training, validation and test splits, end to end. The label `split` tells which is which."""

    def __init__(self, name: str, id_name: str, image_size: int) -> None:
        try:
            import tensorflow_datasets as tfds
        except ImportError as error:
            raise UserError(
                "tfds:NAME needs the `tfds` extra: run `pip install '.[tfds]'` in a clone."
            ) from error
        self.where, self._id, self._size, self._tfds = f"tfds:{name}", id_name, image_size, tfds
        # It would ask Google's storage for a prepared copy.
        tfds.core.utils.gcs_utils._is_gcs_disabled = True
        try:
            with contextlib.redirect_stdout(sys.stderr):
                parts, info = _loaded(tfds, name)
        except Exception as error:  # Each data set's builder fails in its own way.
            reason = first_line(error)
            raise UserError(f"--data: cannot load {self.where} ({reason}). Check its name.") from error
        self._parts = {part: rows for part, rows in parts.items() if part in SPLITS} or parts
        self._features, self.names = info.features, [*info.features, "split"]
        inputs, label = ((key,) for key in info.supervised_keys or ("image", "label"))
        self.defaults = {"inputs": inputs, "modalities": inputs, "group": label, "label": label}
        if {"train", "test"} <= set(self._parts):
            self.defaults["split"] = ("split",)

    def _column(self, name: str) -> Iterator[Any]:
        return (example[name] for rows in self._parts.values() for example in rows)

    def features(self, flag: str, name: str, layout: Mapping[str, Any] | None = None) -> Features:
        if (name := self.match(flag, name)) in self._features and isinstance(
            self._features[name], self._tfds.features.Image
        ):

            def pictures() -> Iterator[Image.Image]:
                return (Image.fromarray(x[..., 0] if x.shape[2] == 1 else x) for x in self._column(name))

            values = stacked(pictures, self._size, (layout or {}).get("image"))
            return Features(name, values, {"image": values.shape[1:]})
        return Features(name, self.labels(flag, name), {})

    def labels(self, flag: str, name: str) -> np.ndarray:
        if (name := self.match(flag, name)) not in self._features:
            return np.repeat(
                [str(part) for part in self._parts], [len(rows) for rows in self._parts.values()]
            )
        rows = list(self._column(name))
        if len({np.shape(row) for row in rows}) > 1:
            raise UserError(f"--{flag}: '{name}' of {self.where} differs in shape between samples.")
        values = np.array(rows)
        if isinstance(self._features[name], self._tfds.features.ClassLabel):
            return np.array([*self._features[name].names, ""])[values]  # −1 marks a missing label.
        return np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values

    def ids(self) -> np.ndarray:
        if self._id:
            return self.labels("id", self._id)
        return np.array([f"{part}/{row}" for part, rows in self._parts.items() for row in range(len(rows))])
