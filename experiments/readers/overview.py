"""What a run folder says of a user's own inputs: their columns in the report, and their fingerprint."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from experiments.harness.errors import listed
from experiments.harness.study import ReportTable
from fit_jax.data.cells.inference import typed
from fit_jax.data.cells.paths import by_contents
from fit_jax.data.copies import row_digests
from fit_jax.data.dataset import Dataset
from fit_jax.data.review import column_kinds

_MAX_COLUMNS = 100
_NOUNS = {"image": "pictures", "audio": "sounds", "text": "texts"}


def _shortened(names: Sequence[str]) -> Iterator[str]:
    """Abridges each run of names that differ only in their numbers, so that an odd one stands out."""
    for _, group in itertools.groupby(names, lambda name: re.sub(r"\d+", "0", name)):
        run = list(group)
        yield from run if len(run) < 4 else [f"{run[0]} … {run[-1]}"]


def columns_table(data: Dataset) -> list[ReportTable]:
    """Returns a table of each input's columns by kind, if any input has named columns."""
    layouts = {name: each.layout for name, each in data.inputs.items()}
    if not any(layout.get("columns") for layout in layouts.values()):
        return []
    lines = []
    for name, kinds in column_kinds(data.encodings, layouts).items():
        for kind in dict.fromkeys(kinds.values()):
            columns = [column for column, own in kinds.items() if own == kind]
            names = listed(list(_shortened(columns)), most=_MAX_COLUMNS)
            lines.append({"input": name, "kind": kind, "count": f"{len(columns):,}", "columns": names})
    return [ReportTable("Columns", pd.DataFrame(lines), "--kinds changes a column's kind.")]


def encoder_notes(data: Dataset) -> list[str]:
    """Returns a sentence for each column that a pretrained encoder reads."""
    notes = []
    for encoding in data.encodings:
        for column, own in getattr(encoding, "columns", {}).items():
            if "encoder" in own:
                revision = f" at revision {own['revision'][:12]}" if own["revision"] else ""
                noun = _NOUNS[own["kind"].partition(":")[0]]
                notes.append(f"The {noun} in '{column}' were embedded by {own['encoder']}{revision}.")
    return notes


def fingerprinted(values: Any) -> list[Any]:
    """Returns arrays that hold all of a DataFrame or a sparse matrix, however those are stored."""
    if sparse.issparse(values):
        return [values.data, *(np.asarray(part, np.int64) for part in (values.indices, values.indptr))]
    if not isinstance(values, pd.DataFrame):
        return [values]
    table = by_contents(typed(values, {})[0])
    table = table.astype({name: float for name, dtype in table.dtypes.items() if dtype.kind in "iu"})
    return [pd.util.hash_array(table.columns.to_numpy(object)), row_digests(table)]
