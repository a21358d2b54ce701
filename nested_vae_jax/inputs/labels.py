"""Turns the arguments of `NestedVAE.fit` into groups, domains, covariates and pairs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.arrays import numbered
from fit_jax.data.cells.base import as_text
from fit_jax.data.faults import listed
from fit_jax.data.names import aligned
from nested_vae_jax.inputs.matrices import is_anndata


def labels_of(data: Any, name: str, labels: Any) -> Any:
    """Returns the labels in the order of the rows. For an AnnData object they may name its `obs` columns."""
    names = [labels] if isinstance(labels, str) else labels
    if not is_anndata(data):
        if isinstance(labels, str):
            raise ValueError(
                f"{name} is {labels!r}, but only AnnData takes names. Give a label for each row."
            )
        return aligned(data, name, labels)
    are_names = isinstance(names, list | tuple) and all(isinstance(each, str) for each in names)
    if not are_names or (len(names) == len(data.obs) and names is labels):
        return aligned(data, name, labels)
    if lacking := [each for each in names if each not in data.obs]:
        raise ValueError(f"{name}: obs has no column {listed(lacking)}. It has {listed(list(data.obs))}.")
    return data.obs[list(names)]


def group_numbers(name: str, labels: Any, count: int, unlabelled: Any) -> np.ndarray:
    """Returns a number from 0 for each label, and −1 for None, NaN and `unlabelled`."""
    labels = np.array(labels, object)
    unknown = pd.isna(labels)
    labels[unknown] = None
    if unlabelled is not None:
        unknown |= labels == unlabelled
    labels[unknown] = next(iter(labels[~unknown]), 0)
    numbers = np.where(unknown.ravel()[:count], -1, numbered(name, labels, np.arange(count)))
    if unlabelled is None:
        refuse_minus_one(pd.unique(labels.ravel()), "NestedVAE(unlabelled=-1)", "unlabelled=np.nan")
    return numbers.astype(np.int32)


def refuse_minus_one(distinct: Any, as_marker: str, as_group: str) -> None:
    """Refuses a −1 that may mean unlabelled: the only negative label among three or more."""
    negative = [str(label) for label in distinct if str(label).startswith("-")]
    if negative in (["-1"], ["-1.0"]) and len(distinct) > 2:
        raise ValueError(
            f"The group -1 may mean unlabelled. If it does, give {as_marker}. If not, give {as_group}."
        )


def refuse_continuous(labels: Any, cure: str) -> None:
    """Refuses groups that are measurements, of which hardly any two are equal."""
    values = pd.Series(np.asarray(labels, object).ravel()).infer_objects().dropna()
    if values.dtype.kind == "f" and (values % 1).any() and (~values.duplicated(keep=False)).mean() > 0.5:
        raise ValueError(f"The groups are continuous numbers, so hardly any two rows share one. {cure}")


def _columns(labels: Any, count: int) -> dict[str, Any]:
    """Returns the columns of a DataFrame, a dictionary, a list of columns or an array, by name."""
    if isinstance(labels, Mapping | pd.DataFrame):
        return {str(name): column for name, column in labels.items()}
    if isinstance(labels, list | tuple) and 0 < len(labels) != count and np.ndim(labels[0]) == 1:
        columns = list(labels)
    elif (table := np.asarray(labels, object)).ndim == 2 and table.size:
        columns = list(table.T)
    else:
        columns = [labels]
    return {str(getattr(column, "name", None) or place): column for place, column in enumerate(columns)}


def named_domains(labels: Any, count: int) -> tuple[np.ndarray, list[str]]:
    """Returns each row's domain, and their names. With several nuisances, each combination is one."""
    columns = [np.asarray(column, object) for column in _columns(labels, count).values()]
    numbers = np.zeros(count, int)
    for column in columns:
        own = numbered("domains", column, np.arange(count))
        numbers = np.unique(numbers * (own.max() + 1) + own, return_inverse=True)[1]
    firsts = np.unique(numbers, return_index=True)[1]
    return numbers.astype(np.int32), [
        ", ".join(as_text(each.flat[row]) for each in columns) for row in firsts
    ]


def kept_table(keep: Any, count: int) -> pd.DataFrame:
    """Returns a column for each thing to keep, which holds numbers or categories as it did."""
    columns = {name: pd.Series(each).reset_index(drop=True) for name, each in _columns(keep, count).items()}
    if not columns or any(len(column) != count for column in columns.values()):
        raise ValueError(f"keep needs one or more columns, with a value for each of the {count:,} rows of X.")
    return pd.DataFrame(columns).infer_objects()


def linked(pairs: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the checked P×2 pairs, and the groups that they link the rows into."""
    pairs = np.asarray(pairs)
    well_formed = pairs.shape[1:] == (2,) and pairs.dtype.kind in "iu" and len(pairs)
    if not (well_formed and 0 <= pairs.min() <= pairs.max() < count):
        raise ValueError(
            f"pairs must be P×2 row numbers of X, from 0 to {count - 1}. They cannot follow X through a "
            "cross-validation. Give `groups` instead, with a label for each pair, and use `GroupKFold`."
        )
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    return pairs, sparse.csgraph.connected_components(links, directed=False)[1]
