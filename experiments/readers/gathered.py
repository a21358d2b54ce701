"""Reads all that a `custom` command needs of `--data`, and names all its faults in one message."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, UserFaults, as_user_error
from experiments.readers.own_data import open_data
from experiments.readers.source import Features, Source
from experiments.readers.wanted import Layout
from fit_jax.data.arrays import empty_rows, values_of
from fit_jax.data.cells.paths import FILE_KINDS
from fit_jax.data.cells.pictures import pixels
from fit_jax.data.columns import key
from fit_jax.data.dataset import Dataset, Input, inputs_of
from fit_jax.data.splits import Split
from fit_jax.fitted import Fitted


def _declared(kinds: Sequence[str]) -> dict[str, str]:
    if odd := [text for text in kinds if "=" not in text]:
        raise UserError(f"--kinds: '{odd[0]}' names no input or column. Write NAME=KIND.")
    return {name.strip(): kind.strip() for name, _, kind in (text.rpartition("=") for text in kinds)}


def _opened(options: Any, labels: Sequence[str], **more: Any) -> Source:
    flags = ("encoding", "sheet", "na", "match_case", "merge_case", "task")
    more |= {flag: getattr(options, flag) for flag in flags if hasattr(options, flag)}
    return open_data(options.data, options.id, labels, options.image_size, **more)


def open_to_train(options: Any, labels: Sequence[str], inputs: Sequence[str]) -> Source:
    untrained = dict.fromkeys(filter(None, inputs))
    return _opened(options, labels, inputs=untrained, kinds=_declared(options.kinds))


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
    faults, columns, found = UserFaults(), {}, []
    if source.wanted.na == "missing":
        source.drop_unlabelled([name for own, name in labels.items() if own != partial])
    for own, name in labels.items():
        with faults.noted():
            columns[own] = source.labels_or_part(own, name, own == partial)
    for name, layout in inputs.items():
        with faults.noted(), as_user_error(f"--{flag}: "):
            features = source.features(flag, name, layout)
            found.append(features._replace(values=values_of(features.name, features.values)))
    with faults.noted():
        source.check()
    # The kinds of column find the faults in cells. A command that goes on has them do so later.
    tables = [each for each in found if isinstance(each.values, pd.DataFrame) and not inputs.get(each.name)]
    for each in tables if faults else ():
        with faults.noted(), as_user_error(), warnings.catch_warnings(action="ignore"):
            keys = {key(name) for name in (each.name, *each.values.columns)}
            kinds = [f"{name}={kind}" for name, kind in source.wanted.kinds.items() if key(name) in keys]
            Dataset(as_inputs([each], kinds, "vector"), Split(np.arange(len(each.values)))).encoded()
    faults.refuse()
    lacking = [empty_rows(features.values) for features in found]
    if (empty := np.all(lacking, axis=0)).any():
        sample = f"Sample {source.ids()[empty.argmax()]} of {source.where}"
        raise UserError(f"{sample} has only empty cells, as {empty.sum():,} do in all. Remove such rows.")
    for features, rows in zip(found, lacking, strict=True):
        if rows.any():
            warnings.warn(f"{rows.sum():,} rows lack '{features.name}'.", stacklevel=1)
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
        named = isinstance(x, np.ndarray) and declared.keys() & layout.get("columns", ())
        values[name] = pd.DataFrame(x, columns=layout["columns"]) if named else x
        for kind in layout.keys() & FILE_KINDS:
            if not declared.keys() & {name, *x.columns}:
                declared[name] = kind
    with as_user_error():
        return inputs_of(values, declared, kind_of_3d, layouts)


def new_rows(options: Any, fitted: Fitted, flag: str) -> tuple[np.ndarray, dict[str, Any]]:
    """Returns the ids and each input's values, to apply a model to. A modality's file may be left out."""
    layouts, shapes = dict(fitted.layouts), {each.name: each.shape for each in fitted.encodings}
    columns = {each.name: each.column_kinds() for each in fitted.encodings}
    kinds = {name: kind for own in columns.values() for name, kind in own.items() if kind != "number"}
    kinds |= {name: "audio" for name, layout in layouts.items() if "audio" in layout and name not in kinds}
    source = _opened(options, [], inputs=layouts, shapes=shapes, kinds=_declared(options.kinds) | kinds)
    given = {name: layout for name, layout in layouts.items() if not source.lacks(name, layout)} or layouts
    found = dict(zip(given, gathered(source, {}, flag, given)[1], strict=True))
    ids, values = source.ids(), {name: each.values for name, each in found.items()}
    for name, layout in given.items():
        if "bits" in layout and isinstance(values[name], pd.DataFrame):  # The model reads pixels, not paths.
            values[name] = pixels(values[name].iloc[:, 0], layout["image"], layout["bits"])
    for name in layouts.keys() - given.keys():
        warnings.warn(f"--data has no file for '{name}', so every row lacks it.", stacklevel=1)
        shape = [len(columns[name])] if columns[name] else shapes[name]
        values[name] = np.broadcast_to(np.float32("nan"), (len(ids), *shape))
    return ids, {name: values[name] for name in layouts}
