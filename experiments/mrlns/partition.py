"""Divides a user's rows by `--split`, `--group` and `--folds`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from experiments.harness.errors import UserError, as_user_error
from experiments.readers import labelled
from fit_jax.data.splits import Split, cross_validation, hold_out, shared_groups

_VALIDATION = 0.15


class Partition(NamedTuple):
    """Each fold's split, each row's group, whether we drew the validation rows, and a sentence on it."""

    splits: list[Split]
    groups: np.ndarray | None
    valid_is_drawn: bool
    note: str


def partition(
    flags: Mapping[str, str],
    columns: Mapping[str, Any],
    labels: np.ndarray,
    classes: bool,
    folds: int | None,
    match_case: bool = False,
) -> Partition:
    """`flags` has the names that `--split` and `--group` gave, and `columns` their values."""
    strata, groups, together = labels if classes else np.zeros(len(labels)), None, ""
    names: list[str] = []
    if "group" in flags:
        groups, names = labelled.classes("group", flags["group"], columns["group"], match_case)
        together = f" The rows of each of the {len(names):,} groups in '{flags['group']}' stay together."
    if folds and "split" in flags:
        raise UserError("--folds makes its own test rows, so it cannot go with --split. Leave one out.")
    if folds:
        with as_user_error("--folds: "):
            outer = cross_validation(labels, classes, groups, folds)
        splits = [
            Split(*hold_out(train, strata, _VALIDATION, groups=groups), test) for train, _, test in outer
        ]
        if not all(len(split.valid) for split in splits):
            raise UserError("--folds: too few rows or groups are left to validate on. Give more of them.")
        note = f"Cross-validated over {folds} folds, of which the first has {splits[0].sizes}."
        return Partition(splits, groups, True, note + together)
    if groups is not None and "split" not in flags and len(names) < 3:
        raise UserError(
            f"--group: '{flags['group']}' has 2 groups, and it takes 3 to train, validate and test."
        )
    split, note = labelled.split(flags.get("split", ""), columns.get("split"), strata, groups)
    if groups is not None and len(shared := shared_groups(split, groups)):
        raise UserError(
            f"--split: '{flags['split']}' divides {len(shared)} of the groups, such as '{names[shared[0]]}'. "
            "Keep each in one part, or leave out --split or --group."
        )
    given = np.unique(np.asarray(columns.get("split", []), str))
    drawn = "valid" not in (labelled.SPLITS[word.strip().casefold()] for word in given)
    note = note.partition(" If rows share")[0] if together else note.replace("with --split", "with --group")
    return Partition([split], groups, drawn, note + together)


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
