"""Turns the arguments of `NestedVAE.fit` into groups, domains and pairs."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.arrays import numbered, values_of
from fit_jax.data.faults import listed
from fit_jax.data.forms import as_pandas
from fit_jax.data.names import places_of
from fit_jax.data.views import Views


def is_anndata(data: Any) -> bool:
    return hasattr(data, "obs") and hasattr(data, "var_names")


def matrix_of(data: Any, wanted: Sequence[str] | None = None) -> Any:
    """Returns the X of an AnnData object, with its columns in the `wanted` order."""
    if (x := (data.to_memory() if data.isbacked else data).X) is None:
        raise ValueError("The AnnData object has no X. Give the array that you want, such as a layer.")
    x = sparse.csr_array(x) if sparse.issparse(x) else np.asarray(x)
    return x if wanted is None else x[:, places_of(wanted, data.var_names, "X")]


def labels_of(data: Any, name: str, labels: Any) -> Any:
    """Returns the labels, which for an AnnData object may be given as names of its `obs` columns."""
    names = [labels] if isinstance(labels, str) else labels
    if not is_anndata(data):
        if isinstance(labels, str):
            raise ValueError(
                f"{name} is {labels!r}, but only AnnData takes names. Give a label for each row."
            )
        return as_pandas(labels)
    if not isinstance(names, list | tuple) or (len(names) == len(data.obs) and names is labels):
        return labels
    if not all(isinstance(each, str) for each in names):
        return labels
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
        warn_of_minus_one(pd.unique(labels.ravel()), "give NestedVAE(unlabelled=-1)")
    return numbers.astype(np.int32)


def warn_of_minus_one(distinct: Any, cure: str) -> None:
    """Warns if −1 seems to mean unlabelled: it is the only negative label among three or more."""
    negative = [str(label) for label in distinct if str(label).startswith("-")]
    if negative in (["-1"], ["-1.0"]) and len(distinct) > 2:
        warnings.warn(f"The group -1 is paired like any other. If it means unlabelled, {cure}.", stacklevel=4)


def domain_numbers(labels: Any, count: int) -> np.ndarray:
    """Returns a number from 0 for each label. With several nuisances, each combination is a domain."""
    if isinstance(labels, Mapping):
        columns = list(labels.values())
    elif isinstance(labels, list | tuple) and 0 < len(labels) != count and np.ndim(labels[0]) == 1:
        columns = list(labels)
    else:
        table = np.asarray(labels, object)
        columns = list(table.T) if table.ndim == 2 and table.size else [table]
    numbers = [numbered("domains", column, np.arange(count)) for column in columns]
    return np.unique(numbers, axis=1, return_inverse=True)[1].ravel().astype(np.int32)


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


def stacked(first: Any, second: Any) -> Any:
    """Returns the rows of both, the first's on top. DataFrames are matched by their index and columns."""
    if is_anndata(first) and is_anndata(second):
        import anndata

        return anndata.AnnData(stacked(matrix_of(first), matrix_of(second, first.var_names)), var=first.var)
    given = {"first": first, "second": second}
    first, second = (values_of(name, as_pandas(values)) for name, values in given.items())
    if first.shape != second.shape:
        raise ValueError(f"first {first.shape} and second {second.shape} must have one shape, a row a pair.")
    if isinstance(first, pd.DataFrame) and isinstance(second, pd.DataFrame):
        if odd := first.columns.symmetric_difference(second.columns, sort=False).tolist():
            raise ValueError(f"first and second must have the same columns, but only one has {listed(odd)}.")
        joined = Views({"first": first, "second": second})
        if len(joined) > len(first):
            raise ValueError("The indexes of first and second hold other ids. Keep the rows that both have.")
        return pd.concat(joined.modalities.values(), ignore_index=True)
    if sparse.issparse(first) or sparse.issparse(second):
        return sparse.vstack([sparse.csr_array(first), sparse.csr_array(second)], format="csr")
    if (np.asarray(first).dtype == np.uint8) != (np.asarray(second).dtype == np.uint8) and first.ndim > 2:
        raise ValueError("One of first and second is uint8 and the other is not. Give both on one scale.")
    return np.concatenate([first, second])
