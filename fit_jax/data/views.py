"""Several modalities of the same rows: how their rows are paired, and a container that can be split."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.faults import listed
from fit_jax.data.forms import NamedMatrix, as_named, row_count, taken
from fit_jax.data.names import by_position, only_counts, row_names
from fit_jax.frames import Frames


class Views:
    """A dictionary or list of modalities that `cross_validate` and `GridSearchCV` can split by row.

    DataFrames and Series are joined by their indexes, and AnnData objects by their `obs_names`. Labels
    without names of their own follow the rows of `index`.

    Args:
        modalities: A dictionary from each modality's name to its array or table, or a list of those.

    Attributes:
        modalities: Each modality's values by name. Those of a list are named `view_0`, `view_1` and so on.
        index: The names of the rows in their order, or None if no modality has any.
        rows_are_joined: Whether the modalities came with their rows in different orders.

    Examples:
        >>> import numpy as np
        >>> from mrlns_jax import Views
        >>> views = Views({"audio": np.zeros((10, 3)), "text": np.zeros((10, 5))})
        >>> views[:4]
        Views(4 rows of 'audio', 'text')
        >>> views["text"].shape
        (10, 5)
    """

    def __init__(self, modalities: Mapping[str, Any] | Sequence[Any]) -> None:
        if not isinstance(modalities, Mapping):
            modalities = {f"view_{place}": values for place, values in enumerate(modalities)}
        if not modalities:
            raise ValueError("X has no modality.")
        given = {str(name): as_named(values) for name, values in modalities.items()}
        self.index, self.rows_are_joined = _union(given)
        if self.rows_are_joined:
            message = f"The indexes of {listed(list(given))} differ, so they are joined by index."
            warnings.warn(f"{message} The rows are in the order of {next(iter(given))!r}.", stacklevel=2)
            given = {name: _reindexed(values, self.index) for name, values in given.items()}
        self.modalities = given
        counts = {name: row_count(values) for name, values in self.modalities.items()}
        if len(set(counts.values())) > 1:
            found = ", ".join(f"'{name}' has {count:,}" for name, count in counts.items())
            raise ValueError(f"The modalities have inconsistent numbers of samples: {found}.")
        self.shape = (max(counts.values()),)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Returns a modality by its name, or `Views` of some rows."""
        if isinstance(key, str):
            return self.modalities[key]
        rows = np.atleast_1d(np.arange(len(self))[key])
        return Views({name: taken(values, rows) for name, values in self.modalities.items()})

    def __repr__(self) -> str:
        return f"Views({len(self):,} rows of {listed(list(self.modalities))})"


def as_views(data: Any) -> Views | None:
    """Returns a dictionary, a list or a MuData of modalities as `Views`, and None for one table."""
    if isinstance(data, Views):
        return data
    if isinstance(getattr(data, "mod", None), Mapping):
        return Views({name: _reindexed(as_named(each), data.obs_names) for name, each in data.mod.items()})
    if isinstance(data, Mapping) and not sparse.issparse(data):
        return Views(data)
    if isinstance(data, list | tuple) and any(
        isinstance(x, Frames) or len(getattr(x, "shape", ())) > 1 for x in data[:20]
    ):
        return Views(data)
    return None


def _reindexed(values: Any, index: pd.Index) -> Any:
    """Returns the rows of those names, with NaN for any that it lacks."""
    if not isinstance(values, NamedMatrix):
        return values.reindex(index)
    x, rows = values.values, values.index.get_indexer(index)
    if (rows < 0).any():
        blank = np.full((1, x.shape[1]), np.nan, np.float32)
        x = sparse.vstack([x, blank], format="csr") if sparse.issparse(x) else np.vstack([x, blank])
    return NamedMatrix(x[rows], index, values.columns)


def _union(modalities: Mapping[str, Any]) -> tuple[pd.Index | None, bool]:
    """Returns the names of the rows, in the order in which they appear, and whether they must be joined."""
    indexes = {name: index for name, values in modalities.items() if (index := row_names(values)) is not None}
    first, names = min(indexes.values(), key=only_counts, default=None), listed(list(indexes))
    if first is None or all(len(i) == len(first) and by_position(first, i, names) for i in indexes.values()):
        return first, False
    if not all(index.is_unique for index in indexes.values()):
        raise ValueError(f"The indexes of {names} differ and repeat an id. Give each row an id of its own.")
    if others := [name for name in modalities if name not in indexes]:
        raise ValueError(f"The indexes of {names} differ, and {listed(others)} has none. Give it one too.")
    every = next(iter(indexes.values())).append(list(indexes.values())[1:])
    if apart := [name for name, index in indexes.items() if not index.isin(every[every.duplicated()]).any()]:
        raise ValueError(
            f"{apart[0]!r} shares no row name with the other modalities. Name the rows alike, or to pair "
            "them by position, call reset_index(drop=True) on each."
        )
    return every.unique(), True
