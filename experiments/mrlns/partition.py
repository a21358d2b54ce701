"""Divides a user's rows by `--split`, `--group` and `--folds`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError, as_user_error, listed
from experiments.readers import labelled
from experiments.readers.source import Source
from fit_jax.data.columns import key
from fit_jax.data.copies import id_numbers, repeated_id, together
from fit_jax.data.splits import Split, cross_validation, hold_out, shared_groups

_VALIDATION = 0.15


class Partition(NamedTuple):
    """Each fold's split, each row's group, whether we drew the validation rows, and a sentence on it."""

    splits: list[Split]
    groups: np.ndarray | None
    valid_is_drawn: bool
    note: str


def _default_group(source: Source, strata: np.ndarray) -> pd.Series | None:
    """Returns a column of ids in which some repeat, unless it only numbers the classes."""
    ids = pd.Series(source.ids(), name=source.wanted.id or "id")
    found = [ids] if source.holds(str(ids.name)) and not ids.is_unique else []
    used = {key(name) for name, kind in source.wanted.kinds.items() if kind != "id"}
    used |= set(map(key, source.wanted.labels))
    found += [repeated_id(t.frame, [name for name in t.frame if key(name) in used]) for t in source.tables]
    return next(
        (ids for ids in found if ids is not None and ids.groupby(strata).nunique().median() > 2), None
    )


def _given_folds(name: str, values: np.ndarray, count: int) -> list[Split]:
    """Each value of the column names the test rows of one fold."""
    numbers, names = labelled.classes("split", name, values)
    if len(names) != count or any(each.strip().casefold() in ("train", "test") for each in names):
        raise UserError(
            f"With --folds={count}, --split names each row's fold, and '{name}' has {listed(names)}. Give a "
            f"column with {count} folds, or leave one flag out."
        )
    return [Split(np.flatnonzero(numbers != k), test=np.flatnonzero(numbers == k)) for k in range(count)]


def _note_on_shared_groups(
    split: Split,
    flags: Mapping[str, str],
    named: np.ndarray | None,
    names: Sequence[str],
    groups: np.ndarray | None,
    column: str,
) -> str:
    """Refuses a split that divides the groups of `--group`. Other groups that it divides get a sentence."""
    if "group" in flags and len(shared := shared_groups(split, np.asarray(named))):
        raise UserError(
            f"--split: '{flags['split']}' divides {len(shared)} of the groups, such as '{names[shared[0]]}'. "
            "Keep each in one part, or leave out --split or --group."
        )
    if groups is None or not (known := np.isin(groups[split.test], groups[split.train])).any():
        return ""
    twins = f"share their '{column}' or all their features with" if column else "are copies of"
    return f" {known.sum():,} of its test rows {twins} training rows, which flatters the scores."


def partition(
    source: Source,
    flags: Mapping[str, str],
    columns: Mapping[str, Any],
    inputs: Sequence[Any],
    labels: np.ndarray,
    classes: bool,
    folds: int | None,
) -> Partition:
    """`flags` has the names that `--split` and `--group` gave, and `columns` their values."""
    strata = labels if classes else np.zeros(len(labels))
    named, names, column = None, list[str](), flags.get("group", "")
    if column:
        named, names = labelled.classes("group", column, columns["group"])
    elif (ids := _default_group(source, strata)) is not None:
        (named, names), column = id_numbers(ids), str(ids.name)
    groups = together(inputs, named, source.wanted.kinds)
    kept = f" The rows of each of the {len(names):,} groups in '{column}' stay together." if column else ""
    if groups is not None and groups.max() + 1 < (len(names) or len(labels)):
        kept += " Identical rows stay together."
    if folds:
        if "split" in flags:
            outer = _given_folds(flags["split"], columns["split"], folds)
        else:
            with as_user_error("--folds: "):
                outer = cross_validation(labels, classes, groups, folds)
        splits = [
            Split(*hold_out(train, strata, _VALIDATION, groups=groups), test) for train, _, test in outer
        ]
        if not all(len(split.valid) for split in splits):
            raise UserError("--folds: too few rows or groups are left to validate on. Give more of them.")
        source_of = f" from '{flags['split']}'" if "split" in flags else ""
        note = f"Cross-validated over {folds} folds{source_of}, of which the first has {splits[0].sizes}."
        for split in outer if "split" in flags else ():
            kept = _note_on_shared_groups(split, flags, named, names, groups, column) or kept
        return Partition(splits, groups, True, note + kept)
    if column and "split" not in flags and len(names) < 3:
        raise UserError(f"--group: '{column}' has 2 groups, and it takes 3 to train, validate and test.")
    split, note = labelled.split(flags.get("split", ""), columns.get("split"), strata, groups)
    kept = _note_on_shared_groups(split, flags, named, names, groups, column) or kept
    given = np.unique(np.asarray(columns.get("split", []), str))
    drawn = "valid" not in (labelled.SPLITS[word.strip().casefold()] for word in given)
    note = note.partition(" If rows share")[0] if column else note.replace("with --split", "with --group")
    return Partition([split], groups, drawn, note + kept)


def warn_of_absent_classes(splits: Sequence[Split], numbers: np.ndarray, names: Sequence[Any]) -> None:
    """A class that no test row has cannot lower a score, and one that training lacks is never predicted."""
    tested = np.concatenate([split.test for split in splits])
    lacking = {"test": np.setdiff1d(numbers, numbers[tested])}
    lacking["training"] = np.unique(np.concatenate([np.setdiff1d(numbers, numbers[s.train]) for s in splits]))
    for part, absent in lacking.items():
        if len(absent):
            warnings.warn(
                f"The {part} rows lack {len(absent)} of the {len(names)} classes, such as "
                f"'{names[absent[0]]}', so the scores say little of those. Compare with `constant`"
                + (", or use --folds." if len(splits) == 1 else "."),
                stacklevel=1,
            )
