"""A report's set to keep and its verdict on each modality, which come from an audit and not from any run."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, as_user_error
from experiments.harness.study import ReportTable
from fit_jax.data.dataset import Dataset
from fit_jax.metric import interval_text, rounded
from mrlns_jax import MRLNSClassifier, MRLNSRegressor
from mrlns_jax.audit import choice, modalities
from mrlns_jax.audit.held_out import HeldOut
from mrlns_jax.experts.features import flattened
from mrlns_jax.plus.model import Plus
from sweep_jax.blocks import blocks, take

_MAX_ROWS, _MAX_VALUES = 5000, 10**7
_HALF_DECIDED = {
    "necessary; undecided whether sufficient": "necessary, and perhaps sufficient",
    "not necessary; undecided whether sufficient": "not necessary, but perhaps sufficient",
    "undecided whether necessary; sufficient": "sufficient, and perhaps necessary",
    "undecided whether necessary; not sufficient": "not sufficient, but perhaps necessary",
}
_SETS = (
    "The best set at each cost, on held-out rows. Its loss is how much worse it scores than all modalities. "
    "The recommended set is the cheapest that is shown to lose under 5% of what they gain over a constant. "
    "Each fold is scored with the set that the other folds chose. The model is mrlns_plus without its "
    "networks. Give --costs unless every modality costs the same."
)
_VERDICTS = (
    "The gain of some modalities is the share of a constant prediction's held-out loss that a model of them "
    "removes, on the rows that have the modality. Necessity is the gain that is lost without it, and "
    "sufficiency is its gain alone, each with a 95% interval. A necessary modality is shown to hold over a "
    "tenth of the gain of all, and a sufficient one to have nine tenths alone. The PNS is the share of rows "
    "that are right with their own modality and wrong with another row's. This describes prediction on this "
    "data, not causes in the world."
)


class Audit(NamedTuple):
    """The tables of `audit_modalities` and `choose_modalities`, and a note if they saw only some rows."""

    verdicts: pd.DataFrame
    sets: pd.DataFrame
    note: str


def costs_of(flag: Sequence[str], names: Sequence[str]) -> dict[str, float]:
    """Returns the cost of every modality, from the entries of `--costs`."""
    entries = [entry.rpartition("=") for entry in flag]
    given = {name.strip(): pd.to_numeric(cost, errors="coerce") for name, _, cost in entries}
    if "" in given or len(given) < len(flag) or pd.isna(list(given.values())).any():
        raise UserError(
            f"--costs needs each NAME=NUMBER once, as in scan=120,form=0.5, not {','.join(flag)}."
        )
    with as_user_error("--"):
        return choice.checked_costs({name: float(cost) for name, cost in given.items()}, names)


def audited(
    data: Dataset,
    classes: bool,
    train: np.ndarray,
    test: np.ndarray | None = None,
    *,
    costs: Mapping[str, float] | None = None,
) -> Audit | str:
    """Returns the audit of the `test` rows, or else of folds of `train`; or the reason why there is none."""
    width = sum(flattened(take(x, slice(1))).size for x in data.values)
    rng, most = np.random.default_rng(0), min(_MAX_ROWS, _MAX_VALUES // width)
    given = [rows for rows in (train, test) if rows is not None]
    parts = [np.sort(rng.permutation(rows)[:most]) for rows in given]
    rows, offered = np.concatenate(parts), sum(map(len, given))
    X = {
        name: np.where(has[:, None], np.concatenate([flattened(block) for block in blocks(x, rows)]), np.nan)
        for name, x, has in zip(data.inputs, data.values, data.present[rows].T, strict=True)
    }
    groups = None if data.groups is None else data.groups[rows]
    folds = min(5, len(rows if groups is None else np.unique(groups)))
    cv: Any = folds if test is None else [np.split(np.arange(len(rows)), [len(parts[0])])]
    experts = tuple(name for name in Plus.plus_experts if name != "networks")
    model = (MRLNSClassifier if classes else MRLNSRegressor)("mrlns_plus", settings={"plus_experts": experts})
    labels = np.unique(data.labels[rows], return_inverse=True)[1] if classes else data.labels[rows]
    note = f" The audit used {len(rows):,} of the {offered:,} rows." * (len(rows) < offered)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # The study has warned already.
            held_out = HeldOut(model, X, labels, None, groups, cv, 0)
            sets = choice.chosen(held_out, costs, None if classes else "neg_mean_absolute_error")
            return Audit(modalities.audited(held_out), sets, note)
    except (ValueError, MemoryError) as error:
        return str(error)


def stored(audit: Audit | str) -> list[Any] | str:
    """Returns an audit in JSON's types."""
    if isinstance(audit, str):
        return audit
    return [*(x.astype(object).where(x.notna(), None).to_dict("split") for x in audit[:2]), audit.note]  # type: ignore[union-attr]


def restored(saved: list[Any] | str) -> Audit | str:
    if isinstance(saved, str):
        return saved
    verdicts, sets = (pd.DataFrame(**table) for table in saved[:2])
    figures = verdicts.columns.difference(["necessary", "sufficient", "verdict", "rows", "more_rows"])
    sets = sets.astype(dict.fromkeys(sets.filter(regex="^(score|loss)"), float))
    return Audit(verdicts.astype(dict.fromkeys(figures, float)), sets, saved[2])


def advice(audit: Audit | str) -> list[str]:
    """Returns the sentence on which set to keep, if there is a choice."""
    if isinstance(audit, str) or len(audit.verdicts) < 2:
        return []
    return [audit.sets.summary[audit.sets.recommended].item() + audit.note]


def finding(audit: Audit | str) -> str:
    if isinstance(audit, str):
        return f"The audit gives no verdict. {audit}"
    said = audit.verdicts.verdict.str.replace("no verdict: ", "without a verdict, since ")
    said = said.str.replace(r" \(.*\)", "", regex=True).replace(_HALF_DECIDED)
    groups = said.groupby(said, sort=False).groups.items()
    parts = [
        f"{', '.join(map(repr, names))} {'is' if len(names) == 1 else 'are each'} {words}"
        for words, names in groups
    ]
    return f"By the audit of the modalities, {'; '.join(parts)}."


def tables(audit: Audit | str) -> list[ReportTable]:
    """Returns a table of the sets and one of the verdicts."""
    if isinstance(audit, str):
        return []
    sets = [_set_cells(row) for _, row in audit.sets.iterrows() if advice(audit)]
    verdicts = [
        {"modality": str(name), "rows": f"{row.rows:,}"}
        | {
            key: interval_text(*row[[key, f"{key}_low", f"{key}_high"]])
            for key in ("necessity", "sufficiency")
        }
        | {"gain of all": rounded(row.gain, 1), "PNS": rounded(row.pns, 1), "verdict": row.verdict}
        for name, row in audit.verdicts.iterrows()
    ]
    found = [
        ReportTable("Which set to keep", pd.DataFrame(sets), _SETS),
        ReportTable(
            "Audit: which modalities are necessary, and which sufficient", pd.DataFrame(verdicts), _VERDICTS
        ),
    ]
    return [table for table in found if not table.cells.empty]


def _set_cells(row: pd.Series) -> dict[str, str]:
    title, score = row.metric.removeprefix("negative "), (row.score, row.score_low, row.score_high)
    if title != row.metric:
        score = -row.score, -row.score_high, -row.score_low
    within = "undecided" if pd.isna(row.within_tolerance) else "yes" if row.within_tolerance else "no"
    return {
        "modalities": ", ".join(row.modalities),
        "cost": f"{row.cost:,.12g}",
        f"held-out {title}": interval_text(*score),
        "loss": interval_text(row.loss, row.loss_low, row.loss_high) if row.loss_high or row.loss else "0",
        "loses under 5%": within + " (recommended)" * row.recommended,
    }
