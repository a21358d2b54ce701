"""The kinds of column by name, and how each is fitted and saved."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from fit_jax.data.cells.base import Column
from fit_jax.data.cells.category import Category
from fit_jax.data.cells.clips import Spectrum
from fit_jax.data.cells.dates import Date
from fit_jax.data.cells.numbers import Boolean, Number
from fit_jax.data.cells.pictures import Thumbnail
from fit_jax.data.cells.pretrained import EmbeddedImage, EmbeddedSound, EmbeddedText
from fit_jax.data.cells.text import Text

# A name with a colon is that of the kind when an option follows, as in `date:%d/%m/%Y`.
COLUMNS: dict[str, type[Column]] = {
    "number": Number,
    "number:": Number,
    "boolean": Boolean,
    "category": Category,
    "date": Date,
    "date:": Date,
    "text": Text,
    "text:": EmbeddedText,
    "image": Thumbnail,
    "image:": EmbeddedImage,
    "audio": Spectrum,
    "audio:": EmbeddedSound,
}
CHOICES = (
    "number, number:MARK, boolean, category, date, date:FORMAT, text, text:ENCODER, image, image:ENCODER, "
    "audio, audio:ENCODER and id"
)
UNUSED = "id", "empty"  # The second is what a column is called that training had no cell of.


def is_column_kind(kind: object) -> bool:
    known = isinstance(kind, str) and "".join(kind.partition(":")[:2]) in (*COLUMNS, "id")
    return known and not str(kind).endswith(":")


def fitted(cells: pd.Series, kind: str) -> dict[str, Any]:
    """Describes the encoding of a column in JSON's types, given its training cells that are not empty."""
    if kind == "id" or not len(cells):
        return {"kind": kind if kind == "id" else "empty"}
    name, colon, option = kind.partition(":")
    return {"kind": kind} | asdict(COLUMNS[name + colon].fit(cells, option))


def restored(description: Mapping[str, Any]) -> Column:
    name, colon, _ = description["kind"].partition(":")
    if name + colon not in COLUMNS:
        raise ValueError(f"is of the kind '{name}'. Upgrade this package to read it.")
    return COLUMNS[name + colon](**{key: value for key, value in description.items() if key != "kind"})
