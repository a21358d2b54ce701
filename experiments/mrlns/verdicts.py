"""A report's verdict on each modality, which comes from `audit_modalities` and not from any trained run."""

import io
import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.study import ReportTable
from experiments.harness.summary import frame
from fit_jax.data.dataset import Dataset
from mrlns_jax import MRLNSClassifier, MRLNSRegressor, audit_modalities
from mrlns_jax.experts.features import flattened
from sweep_jax.blocks import blocks, take

_MAX_ROWS, _MAX_VALUES = 1500, 10**7
_CAPTION = (
    "The gain of some modalities is the share of a constant prediction's held-out loss that a model of them "
    "removes. Necessity is the gain that is lost without a modality, and sufficiency is its gain alone, each "
    "with a 95% interval. A necessary modality holds over a tenth of the gain of all, and a sufficient one "
    "has nine tenths alone. The PNS is the share of rows that are right with their own modality and wrong "
    "with another row's. The model is mrlns_plus without its networks, on {rows:,} rows at most. This "
    "describes prediction on this data, not causes in the world."
)


def audited(
    data: Dataset, classes: bool, train: np.ndarray, test: np.ndarray | None = None
) -> pd.DataFrame | str:
    """Returns the audit of the `test` rows, or else of folds of `train`; or the reason why there is none."""
    width = sum(flattened(take(x, slice(1))).size for x in data.values)
    rng, most = np.random.default_rng(0), min(_MAX_ROWS, _MAX_VALUES // width)
    parts = [np.sort(rng.permutation(rows)[:most]) for rows in (train, test) if rows is not None]
    rows = np.concatenate(parts)
    X = {
        name: np.where(has[:, None], np.concatenate([flattened(block) for block in blocks(x, rows)]), np.nan)
        for name, x, has in zip(data.inputs, data.values, data.present[rows].T, strict=True)
    }
    groups = None if data.groups is None else data.groups[rows]
    folds = min(5, len(rows if groups is None else np.unique(groups)))
    cv: Any = folds if test is None else [np.split(np.arange(len(rows)), [len(parts[0])])]
    kind = MRLNSClassifier if classes else MRLNSRegressor
    model = kind("mrlns_plus", settings={"plus_experts": ("linear", "kernel", "trees")})
    labels = np.unique(data.labels[rows], return_inverse=True)[1] if classes else data.labels[rows]
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # The study has warned already.
            return audit_modalities(model, X, labels, groups=groups, cv=cv, random_state=0)
    except (ValueError, MemoryError) as error:
        return str(error)


def stored(audit: pd.DataFrame | str) -> dict[str, Any] | str:
    """Returns an audit in JSON's types."""
    return audit if isinstance(audit, str) else json.loads(audit.to_json(orient="table"))


def restored(saved: dict[str, Any] | str) -> pd.DataFrame | str:
    return saved if isinstance(saved, str) else pd.read_json(io.StringIO(json.dumps(saved)), orient="table")


def finding(audit: pd.DataFrame | str) -> str:
    if isinstance(audit, str):
        return f"The audit gives no verdict. {audit}"
    said = audit.verdict.str.replace("no verdict: ", "without a verdict, since ")
    groups = said.groupby(said, sort=False).groups.items()
    parts = [
        f"{', '.join(map(repr, names))} {'is' if len(names) == 1 else 'are each'} {words}"
        for words, names in groups
    ]
    return f"By the audit of the modalities, {'; '.join(parts)}."


def tables(audits: Mapping[str, pd.DataFrame | str]) -> list[ReportTable]:
    """Returns one table of the audits, which are given by their setting."""
    lines = [
        {"setting": setting, "modality": str(name)}
        | {
            key: _cell(row[key], row[f"{key}_low"], row[f"{key}_high"])
            for key in ("necessity", "sufficiency")
        }
        | {"gain of all": f"{row.gain:.3f}", "PNS": f"{row.pns:.3f}", "verdict": row.verdict}
        for setting, audit in audits.items()
        if not isinstance(audit, str)
        for name, row in audit.iterrows()
    ]
    title = "Audit: which modalities are necessary, and which sufficient"
    return [ReportTable(title, frame(lines), _CAPTION.format(rows=_MAX_ROWS))] if lines else []


def _cell(value: float, low: float, high: float) -> str:
    return f"{value:.3f}" + ("" if np.isnan(low) else f" [{low:.3f}, {high:.3f}]")
