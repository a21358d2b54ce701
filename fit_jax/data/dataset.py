"""The one form that data takes, whether it came from arrays, a DataFrame or a file."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from fit_jax.data.faults import Faults
from fit_jax.data.splits import Split

# The models import this module, and --help reads them. So whatever loads pandas is imported on use.
if TYPE_CHECKING:
    from fit_jax.data.kinds.base import Encoding


class Input(NamedTuple):
    """An entry for each row, and its kind from `KINDS`.

    `layout` says where new tables have this input. Once it is encoded, `present` marks the rows that have it.
    `column_kinds` holds the kinds of a table's columns that are not plain numbers.
    """

    values: Any
    kind: str
    layout: Mapping[str, Any] = {}
    present: np.ndarray | None = None
    column_kinds: Mapping[str, str] = {}


def inputs_of(
    values: Mapping[str, Any], declared: Mapping[str, str], kind_of_3d: str, layouts: Mapping[str, Any] = {}
) -> dict[str, Input]:
    """Returns the values as inputs of their kinds. See `with_kinds` for `declared` and `kind_of_3d`."""
    import pandas as pd

    from fit_jax.data.kinds import check_declared, with_kinds

    values = dict(values)
    if not all(isinstance(key, str) for key in declared):  # These count the columns of the whole array.
        for name, x in values.items():
            if isinstance(x, np.ndarray) and (positions := layouts.get(name, {}).get("positions")):
                values[name] = pd.DataFrame(x, columns=positions)
    check_declared(values, declared)
    inputs = {}
    for name in values:
        x, kind, columns = with_kinds(name, values[name], declared, kind_of_3d)
        if (layout := layouts.get(name, {})).get("columns"):  # New rows need no ids.
            layout = {**layout, "columns": [each for each in layout["columns"] if columns.get(each) != "id"]}
        inputs[name] = Input(x, kind, layout, column_kinds=columns)
    return inputs


@dataclass(frozen=True, eq=False)
class Dataset:
    """Named inputs, and what else is known of each row.

    Attributes:
        inputs: The modalities of MRLNS, or the one input of NestedVAE.
        split: The rows to train, validate and test on. New rows to predict have none.
        labels: What MRLNS predicts, in the user's own type.
        groups: Numbers from 0 for rows that belong together. A pair of NestedVAE shares one.
        domains: Numbers from 0 in which the members of a pair differ.
        pairs: P×2 row numbers to train on, instead of pairs that are drawn from the groups.
        pairs_are_found: Whether we made those pairs, for rows of which some or all lack a label.
        ids: What names each row in the output.
        weights: How much each row counts in training.
        valid_is_drawn: Whether we drew the validation rows from the user's training rows. If so, a method
            that validates itself on folds may train on them.
        encodings: What turned the user's values into those of `inputs`, if anything did.
    """

    inputs: Mapping[str, Input]
    split: Split = field(default_factory=Split)
    labels: Any = None
    groups: Any = None
    domains: Any = None
    pairs: Any = None
    ids: Any = None
    weights: Any = None
    valid_is_drawn: bool = False
    encodings: Sequence[Encoding] = ()
    pairs_are_found: bool = False

    def __len__(self) -> int:
        from fit_jax.data.forms import row_count

        return row_count(self.values[0])

    @property
    def values(self) -> tuple[Any, ...]:
        return tuple(each.values for each in self.inputs.values())

    @property
    def layouts(self) -> dict[str, Mapping[str, Any]]:
        return {name: each.layout for name, each in self.inputs.items()}

    @property
    def present(self) -> np.ndarray:
        """N×M, true where a row has an input."""
        whole = np.ones(len(self), bool)
        return np.stack([whole if each.present is None else each.present for each in self.inputs.values()], 1)

    @property
    def proportional(self) -> list[np.ndarray | None]:
        """For each encoded input, the columns that a model must not scale one by one, if any."""
        return [encoding.proportional() for encoding in self.encodings] or [None] * len(self.inputs)

    def validated_on(self, other: Dataset) -> Dataset:
        """Appends the encoded rows of `other` as the validation rows. They belong to none of our groups."""

        def joined(*arrays: Any) -> np.ndarray:
            return np.concatenate([np.asarray(array) for array in arrays])

        inputs = {}
        for (name, own), new in zip(self.inputs.items(), other.inputs.values(), strict=True):
            values, present = jax.tree.map(joined, (own.values, own.present), (new.values, new.present))
            inputs[name] = own._replace(values=values, present=present)
        added = len(self) + np.arange(len(other))
        return replace(
            self,
            inputs=inputs,
            split=Split(self.split.train, added),
            labels=joined(self.labels, other.labels),
            groups=None if self.groups is None else joined(self.groups, self.groups.max() + 1 + added),
            weights=None if self.weights is None else joined(self.weights, other.weights),
        )

    def fit_encoding(self, name: str) -> Encoding:
        """Returns the encoding of one input, fitted on the training rows alone."""
        from fit_jax.data.kinds import KINDS, Image, MixedColumns

        each, train = self.inputs[name], self.split.train
        if each.kind == "table":
            encoding: Encoding = MixedColumns.fit(name, each.values, train, each.column_kinds)
        elif each.kind == "image" and isinstance(each.layout.get("image"), int):
            encoding = Image.fit(name, each.values, train, each.layout["image"])
        else:
            encoding = KINDS[each.kind].fit(name, each.values, train)
        if encoding.unseen:
            warnings.warn(f"No training row has '{name}', so it will have no effect.", stacklevel=2)
        return encoding

    def fit_encodings(self) -> list[Encoding]:
        """Returns the encoding of each input. One `ValueError` names the faults of all."""
        encodings, faults = [], Faults()
        for name in self.inputs:
            with faults.noted():
                encodings.append(self.fit_encoding(name))
        faults.refuse()
        return encodings

    def encoded(self, encodings: Sequence[Encoding] | None = None) -> Dataset:
        """Returns the data as a model reads it. Without `encodings`, they are fitted on the training rows."""
        encodings = encodings or self.fit_encodings()
        if len(encodings) != len(self.inputs):
            names = ", ".join(encoding.name for encoding in encodings)
            raise ValueError(f"There are {len(self.inputs)} modalities, but the model needs {names}.")
        inputs, faults = {}, Faults()
        for encoding, (name, each) in zip(encodings, self.inputs.items(), strict=True):
            with faults.noted():
                values = encoding.apply(each.values)
                inputs[name] = each._replace(values=values, present=encoding.present(each.values))
        faults.refuse()
        return replace(self, inputs=inputs, encodings=encodings)
