"""Several modalities of the same rows: how their rows are paired, and a container that can be split."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fit_jax.data.faults import listed
from fit_jax.data.forms import as_pandas, row_count
from fit_jax.frames import Frames


class Views:
    """A dictionary or list of modalities that `cross_validate` and `GridSearchCV` can split by row.

    DataFrames and Series are joined by their indexes. Labels given beside it follow the rows of `index`.

    Args:
        modalities: A dictionary from each modality's name to its array or table, or a list of those.

    Attributes:
        modalities: Each modality's values by name. Those of a list are named `view_0`, `view_1` and so on.
        index: The order of the rows if the modalities had to be joined, and otherwise None.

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
        given = {str(name): as_pandas(values) for name, values in modalities.items()}
        self.modalities, self.index = _joined(given)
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
        return Views({name: _taken(values, rows) for name, values in self.modalities.items()})

    def __repr__(self) -> str:
        return f"Views({len(self):,} rows of {listed(list(self.modalities))})"


def aligned(views: Views, name: str, labels: Any) -> Any:
    """Returns a value for each row, such as its label, in the order of the rows.

    A Series follows its index if the modalities did. Anything else is in that order already.
    """
    if not _indexed(labels):
        return labels
    if views.index is not None:
        if labels.index.is_unique and views.index.isin(labels.index).all():
            return labels.loc[views.index]
        raise ValueError(f"The modalities are joined by index, so {name} needs each of their ids once.")
    own = next((values.index for values in views.modalities.values() if _indexed(values)), labels.index)
    if len(own) == len(labels) and not own.equals(labels.index) and _share_ids(own, labels.index):
        message = f"{name} has ids of X in another order, but is paired by position."
        warnings.warn(f"{message} To pair them by id, give {name}.loc[the index of X].", stacklevel=3)
    return labels


def as_views(data: Any) -> Views | None:
    """Returns a dictionary or a list of modalities as `Views`, and None for one table."""
    if isinstance(data, Views):
        return data
    if isinstance(data, Mapping) and not sparse.issparse(data):
        return Views(data)
    if isinstance(data, list | tuple) and any(
        isinstance(x, Frames) or len(getattr(x, "shape", ())) > 1 for x in data[:20]
    ):
        return Views(data)
    return None


def _indexed(values: Any) -> bool:
    return isinstance(values, pd.DataFrame | pd.Series)


def _reordered(first: pd.Index, second: pd.Index) -> bool:
    return (
        len(first) == len(second)
        and not first.equals(second)
        and first.is_unique
        and first.isin(second).all()
    )


def _share_ids(first: pd.Index, second: pd.Index) -> bool:
    """An index that only counts the rows holds no ids, unless the other has the same numbers."""
    counts = any(index.equals(pd.RangeIndex(len(index))) for index in (first, second))
    return _reordered(first, second) if counts else bool(first.isin(second).any())


def _taken(values: Any, rows: np.ndarray) -> Any:
    if isinstance(values, Frames):
        return Frames(*(np.asarray(part)[rows] for part in values))
    if isinstance(values, list | tuple):
        return [values[row] for row in rows]
    return (sparse.csr_array(values) if sparse.issparse(values) else getattr(values, "iloc", values))[rows]


def _joined(modalities: dict[str, Any]) -> tuple[dict[str, Any], pd.Index | None]:
    """Puts the rows in the order of the first frame, followed by those that it lacks."""
    indexes = {name: values.index for name, values in modalities.items() if _indexed(values)}
    first, names = next(iter(indexes.values()), None), listed(list(indexes))
    if first is None or all(first.equals(index) for index in indexes.values()):
        return modalities, None
    reordered = all(first.equals(index) or _reordered(first, index) for index in indexes.values())
    if not reordered and len(set(map(len, indexes.values()))) == 1:
        # An index that only counts the rows, or that shares nothing with the first, holds no ids.
        counter = pd.RangeIndex(len(first))
        ids = [index for index in indexes.values() if not index.equals(counter)]
        if all(index.equals(ids[0]) or not index.isin(ids[0]).any() for index in ids):
            warnings.warn(
                f"The indexes of {names} differ, so their rows are paired by position.", stacklevel=3
            )
            return modalities, None
    if not all(index.is_unique for index in indexes.values()):
        raise ValueError(f"The indexes of {names} differ and repeat an id. Give each row an id of its own.")
    if others := [name for name in modalities if name not in indexes]:
        raise ValueError(f"The indexes of {names} differ, and {listed(others)} has none. Give it one too.")
    union = first.append(list(indexes.values())).unique()
    message = f"The indexes of {names} differ, so they are joined by index."
    warnings.warn(f"{message} The rows are in the order of {next(iter(indexes))!r}.", stacklevel=3)
    return {name: values.reindex(union) for name, values in modalities.items()}, union
