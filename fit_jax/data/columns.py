"""Chooses a table's columns by name, by the same rules in Python and on the command line."""

import fnmatch
import re
from collections.abc import Callable, Collection, Mapping, Sequence


def key(name: str) -> str:
    """Returns a key that is equal for names that differ only in letter case or spaces."""
    return " ".join(name.split()).casefold()


def matching(names: Sequence[str], pattern: str) -> list[str]:
    """Returns the columns that a pattern chooses, by the first of these rules that finds any.

    It is a column's name, a range `first:last`, a pattern with `*`, or the word that columns start with, as
    `audio_1` and `audio2` do with `audio`. Spaces do not matter, and letter case matters only after
    `case:`, as in `case:p*`.
    """
    found = _matching(names, pattern, key)
    if not found and pattern.startswith("case:"):
        return _matching(names, pattern.removeprefix("case:"), lambda name: " ".join(name.split()))
    return found


def _matching(names: Sequence[str], pattern: str, key: Callable[[str], str]) -> list[str]:
    keys, wanted = [key(name) for name in names], key(pattern)
    if wanted and wanted in keys:
        return [name for name, own in zip(names, keys, strict=True) if own == wanted]
    first, _, last = (key(part) for part in pattern.partition(":"))
    if first and last and first in keys and last in keys:
        return list(names[keys.index(first) : keys.index(last) + 1])
    for rule in (fnmatch.translate(wanted), re.escape(wanted) + r"[\W\d_]"):
        if found := [name for name, own in zip(names, keys, strict=True) if own and re.match(rule, own)]:
            return found
    return []


def chosen(names: Sequence[str], groups: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Returns each group's columns, or none if one of its patterns finds none.

    Beside the patterns of `matching`, `not:PATTERN` takes columns out of its group, and `rest:PATTERN`
    chooses those that no other group has. Of two groups with `rest:`, the first chooses first.
    """
    found: dict[str, list[str]] = {}
    for group in sorted(groups, key=lambda group: any(p.startswith("rest:") for p in groups[group])):
        found[group] = _group(names, groups[group], {name for other in found.values() for name in other})
    return {group: found[group] for group in groups}


def _group(names: Sequence[str], patterns: Sequence[str], taken: Collection[str]) -> list[str]:
    columns, dropped = [], set()
    for pattern in patterns:
        word, _, inner = pattern.partition(":")
        if found := matching(names, pattern):
            columns += found
        elif word == "rest" and (found := matching(names, inner or "*")):
            columns += [name for name in found if name not in taken]
        elif word == "not" and (found := matching(names, inner)):
            dropped.update(found)
        else:
            return []
    return [name for name in columns if name not in dropped]
