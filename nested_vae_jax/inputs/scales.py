"""Tells counts and embeddings from other numbers, and refuses new rows that are on another scale."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from fit_jax.data.dataset import Input
from fit_jax.data.forms import is_numeric, numbers_of, row_count, taken
from nested_vae_jax.pairs.components import subsample

_MAX_ROWS, _MAX_VALUES = 2000, 2**21
_MIN_COMPONENTS, _FALLING, _UNCORRELATED = 5, -0.9, 0.1
_MIN_COLUMNS, _MIN_VALUES = 10, 200  # Fewer say too little about a scale.
_FACTOR = 4.0
_CENTRED = 0.5  # of the positive values' sum, which the negative ones reach


def _sample(values: Any) -> np.ndarray | None:
    """Returns some rows of a table of numbers, with 0 in its empty cells, or None if it is something else."""
    if len(getattr(values, "shape", ())) != 2 or not (sparse.issparse(values) or is_numeric(values)):
        return None
    rows = subsample(np.arange(row_count(values)), np.clip(_MAX_VALUES // values.shape[1], 100, _MAX_ROWS))
    return np.nan_to_num(np.asarray(numbers_of("X", taken(values, rows)), float))


def _are_counts(sample: np.ndarray) -> bool:
    return bool(sample.min() >= 0 and sample.max() > 1 and (sample % 1 == 0).all())


def _are_components(sample: np.ndarray) -> bool:
    """Returns whether the columns are centred, uncorrelated and of falling variance."""
    deviations, (count, width) = sample.std(axis=0), sample.shape
    if width < _MIN_COMPONENTS or not (deviations > abs(sample.mean(axis=0))).all() or not np.ptp(deviations):
        return False
    if stats.spearmanr(deviations, np.arange(width))[0] > _FALLING:
        return False
    leading = np.corrcoef(sample[:, :100].T)
    return bool(abs(leading[np.triu_indices_from(leading, 1)]).mean() < _UNCORRELATED + count**-0.5)


def with_inferred_kind(given: Input, are_cells: bool) -> Input:
    """Turns a `vector` into an `embedding` or, if it `are_cells` of an AnnData object, into `counts`."""
    if given.kind != "vector" or (sample := _sample(given.values)) is None:
        return given
    if are_cells and _are_counts(sample):
        return given._replace(kind="counts")
    return given._replace(kind="embedding") if _are_components(sample) else given


def scale_of(values: Any) -> dict[str, Any]:
    """Describes the scale of a table of numbers in JSON's types. Anything else gets an empty description."""
    sample = _sample(values)
    if sample is None or sample.shape[1] < _MIN_COLUMNS or sample.size < _MIN_VALUES:
        return {}
    spreads = pd.Series(sample.std(axis=1))
    return {
        "counts": _are_counts(sample),
        "fractions": bool(np.mean(sample[sample != 0] % 1 != 0) > 0.9) if sample.any() else False,
        "lowest": float(sample.min()),
        "centred": bool(-sample[sample < 0].sum() > _CENTRED * sample[sample > 0].sum()),
        "zeros": float(np.mean(sample == 0)),
        "spreads": spreads.quantile([0.01, 0.5, 0.99]).tolist(),
    }


def refuse_another_scale(trained: Mapping[str, Any], values: Any, are_counts: bool) -> None:
    """Raises `ValueError` if new values were clearly not prepared as those that `trained` describes were."""
    if not (trained and (new := scale_of(values))):
        return
    (low, _, high), usual = trained["spreads"], new["spreads"][1]
    if are_counts:  # Their depth is free, since they are normalised.
        odd = "are not whole counts, as those were" if trained["counts"] and new["fractions"] else ""
    elif trained["fractions"] and new["counts"]:
        odd = "look like raw counts, and those did not"
    elif trained["lowest"] >= 0 and new["centred"]:
        odd = "look centred or standardised, and those were never negative"
    elif trained["centred"] and new["lowest"] == 0 and new["zeros"] > 0.1 + trained["zeros"]:
        odd = "are never negative, and those were centred"
    elif usual and not low / _FACTOR <= usual <= high * _FACTOR:
        odd = f"vary by {usual:.3g} within a row, and those by {low:.3g} to {high:.3g}"
    else:
        odd = ""
    if odd:
        raise ValueError(
            f"The new rows are on another scale than the training rows: they {odd}. Prepare both alike."
        )
