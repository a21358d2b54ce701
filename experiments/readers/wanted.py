"""What a command asks of a user's own data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Layout = Mapping[str, Any]

PART = re.compile(r"(.+?):(before|after|match):(.+)")


def whole_of(name: str) -> str:
    """Returns the name of the labels that `name` takes a part of, or else `name` itself."""
    return part[1] if (part := PART.fullmatch(name)) else name


@dataclass(frozen=True)
class Wanted:
    """The flags of these names, but for three.

    Attributes:
        labels: The names that are no features. The table that has the first gives the rows' order.
        inputs: The features, each with its layout if a model has been trained on it.
        shapes: The shape in which that model reads each.
    """

    id: str
    labels: Sequence[str]
    image_size: int = 64
    inputs: Mapping[str, Layout | None] = field(default_factory=dict)
    kinds: Mapping[str, str] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    encoding: str = "utf-8"
    sheet: str = ""
    task: str = "auto"
    na: str = "auto"
    match_case: bool = False
    merge_case: bool = False

    def layout_of_files(self, kind: str) -> dict[str, Any]:
        """Returns what marks an input as one column of files of the kind `image` or `audio`."""
        return {kind: self.image_size if kind == "image" else True}

    @property
    def reserved(self) -> list[str]:
        """The ids, the labels, and the columns that a label is a part of."""
        return list(dict.fromkeys([self.id or "id", *self.labels, *map(whole_of, self.labels)]))

    @property
    def known_columns(self) -> list[str]:
        return [name for layout in self.inputs.values() for name in (layout or {}).get("columns", ())]
