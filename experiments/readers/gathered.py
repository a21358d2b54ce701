"""Reads all that a `custom` command needs of `--data`, and names all its faults in one message."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, UserFaults, as_user_error
from experiments.readers import labelled
from experiments.readers.own_data import open_data
from experiments.readers.source import Features, Layout, Source
from fit_jax.data.cells.registry import is_column_kind
from fit_jax.data.columns import key
from fit_jax.data.dataset import Input, inputs_of
from fit_jax.fitted import Fitted


def _declared(kinds: Sequence[str]) -> dict[str, str]:
    if odd := [text for text in kinds if "=" not in text]:
        raise UserError(f"--kinds: '{odd[0]}' names no input or column. Write NAME=KIND.")
    return {name.strip(): kind.strip() for name, _, kind in (text.rpartition("=") for text in kinds)}


def open_to_train(options: Any, labels: Sequence[str], inputs: Sequence[str]) -> Source:
    kinds = _declared(options.kinds)
    return open_data(
        *(options.data, options.id, labels, options.image_size),
        encoding=options.encoding,
        inputs=dict.fromkeys(filter(None, inputs)),
        text=[
            name for name, kind in kinds.items() if is_column_kind(kind) and kind not in ("number", "image")
        ],
    )


def gathered(
    source: Source,
    labels: Mapping[str, str],
    flag: str,
    inputs: Mapping[str, Layout | None],
    partial: str = "",
) -> tuple[dict[str, np.ndarray], list[Features]]:
    """Returns the `labels` that each flag names, and the features.

    A sample may lack some modalities, and the label of the flag `partial`.
    """
    faults, columns, found, lacking = UserFaults(), {}, [], []
    for own, name in labels.items():
        with faults.noted():
            columns[own] = (source.partial_labels if own == partial else source.labels_or_part)(own, name)
    for name, layout in inputs.items():
        with faults.noted():
            found.append(features := source.features(flag, name, layout))
            lacking.append(labelled.missing_rows(flag, features.name, features.values, flag == "modalities"))
    with faults.noted():
        source.check()
    faults.refuse()
    for features, rows in zip(found, lacking, strict=True):
        if rows.any():
            message = f"{rows.sum():,} rows lack '{features.name}'; its mean stands in where one is needed."
            warnings.warn(message, stacklevel=1)
    if (empty := np.all(lacking, axis=0)).any():
        others = f", nor have {empty.sum() - 1:,} others" if empty.sum() > 1 else ""
        sample = source.ids()[empty.argmax()]
        raise UserError(f"Sample {sample} of {source.where} has no modality{others}. Remove such rows.")
    if len({features.name for features in found}) < len(found):
        raise UserError("--modalities names one modality twice. Give each a name of its own.")
    return columns, found


def as_inputs(features: Sequence[Features], kinds: Sequence[str], kind_of_3d: str) -> dict[str, Input]:
    """Returns the inputs with their kinds. `kinds` may spell a name in any letter case."""
    layouts, values = {each.name: each.layout for each in features}, {}
    names = [*layouts, *(column for layout in layouts.values() for column in layout.get("columns", ()))]
    spellings = {key(name): name for name in names}
    declared = {n if n in names else spellings.get(key(n), n): k for n, k in _declared(kinds).items()}
    for name, x, layout in features:
        needs_names = "text" not in layout and any(column in declared for column in layout.get("columns", ()))
        values[name] = pd.DataFrame(x, columns=layout["columns"]) if needs_names and x.ndim == 2 else x
    with as_user_error():
        return inputs_of(values, declared, kind_of_3d, layouts)


def new_rows(options: Any, fitted: Fitted, flag: str) -> tuple[np.ndarray, dict[str, Any]]:
    """Returns the ids and each input's values, to apply a model to. A modality's file may be left out."""
    layouts = dict(fitted.layouts)
    source = open_data(
        options.data, options.id, [], options.image_size, encoding=options.encoding, inputs=layouts
    )
    given = {name: layout for name, layout in layouts.items() if not source.lacks(name, layout)} or layouts
    values = {
        name: each.values for name, each in zip(given, gathered(source, {}, flag, given)[1], strict=True)
    }
    rows = next(iter(values.values())).shape[0]
    for (name, layout), encoding in zip(layouts.items(), fitted.encodings, strict=True):
        if name not in given:
            warnings.warn(f"--data has no file for '{name}', so every row lacks it.", stacklevel=1)
            shape = [len(encoding.column_kinds())] if encoding.column_kinds() else encoding.shape
            values[name] = np.broadcast_to(np.float32("nan"), (rows, *layout.get("image", shape)))
    return source.ids(), {name: values[name] for name in layouts}
