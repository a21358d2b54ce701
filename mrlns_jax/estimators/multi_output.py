"""Several regression targets: each has a model of its own, and one file holds them all."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from fit_jax.data.faults import listed
from fit_jax.data.forms import as_pandas
from fit_jax.fitted import Fitted
from fit_jax.model import Weights
from fit_jax.settings import with_tuples
from mrlns_jax.family import FAMILY
from mrlns_jax.target import Target


def columns(name: str, labels: Any, wanted: Sequence[Any] = ()) -> dict[Any, Any]:
    """Returns each column of the labels by its name or position. They must be the `wanted` ones, if any."""
    table = as_pandas(labels)
    if not isinstance(table, pd.DataFrame):
        array = np.asarray(table)
        table = pd.DataFrame(array) if array.ndim == 2 else pd.DataFrame()
        return {key: column.to_numpy() for key, column in _checked(name, table, wanted).items()}
    return dict(_checked(name, table, wanted).items())


def _checked(name: str, table: pd.DataFrame, wanted: Sequence[Any]) -> pd.DataFrame:
    named = table.columns.is_unique and all(isinstance(column, str) for column in table)
    table = table if named else table.set_axis(range(table.shape[1]), axis=1)
    if not wanted or set(table) == set(wanted):
        return table
    if table.shape[1] != len(wanted) or (named and isinstance(wanted[0], str)):
        raise ValueError(f"{name} needs the columns of y: {listed(wanted)}.")
    return table.set_axis(wanted, axis=1)


class _Packed(Fitted):
    def exported(self) -> Weights:
        return self.weights


def packed(models: Mapping[Any, Fitted]) -> Fitted:
    """Returns one model to save, with each target's weights under its number. All have the same encodings."""
    trees = [each.exported() for each in models.values()]
    params, state = ({str(at): tree for at, tree in enumerate(part)} for part in zip(*trees, strict=True))
    targets = [
        {"name": name, "target": asdict(each.model.problem.target), "settings": each.model.settings()}
        for name, each in models.items()
    ]
    first = next(iter(models.values()))
    weights = {"targets": params}, {"targets": state}
    return _Packed(first.model, weights, first.encodings, first.layouts, notes={"targets": targets})


def unpacked(whole: Fitted) -> dict[str | int, Fitted]:
    """Returns the model of each target by its name, or nothing if the file has one target."""
    models, first = {}, whole.model
    for at, saved in enumerate(whole.notes.get("targets", ())):
        settings = with_tuples(saved["settings"])
        problem = replace(first.problem, target=Target(**saved["target"]))
        params, state = (tree.get("targets", {}).get(str(at), {}) for tree in whole.weights)
        model = FAMILY.create(first.name, {**first.config, **settings}, problem)
        models[saved["name"]] = replace(whole, model=model, weights=(params, state), notes={})
    return models
