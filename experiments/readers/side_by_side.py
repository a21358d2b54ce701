"""Files of arrays, and at most one table, whose rows are in the same order."""

from collections.abc import Sequence

import numpy as np

from experiments.harness.errors import UserError, choices
from experiments.readers.one_array import OneArray
from experiments.readers.source import Features, Layout, Source, Wanted
from fit_jax.data.columns import key, matching


class SideBySide(Source):
    def __init__(self, arrays: Sequence[Source], table: Source | None, wanted: Wanted) -> None:
        self._arrays, self._table, self._id = arrays, table, wanted.id
        self._all = [*arrays, *([table] if table else [])]
        self._lengths: dict[str, int] = {}
        self.where = ", ".join(source.where for source in self._all)
        self.names = [name for source in self._all for name in source.names]
        reserved = set(map(key, wanted.reserved))
        stems = [s.names[0] for s in arrays if isinstance(s, OneArray) and key(s.names[0]) not in reserved]
        self.defaults = {"modalities": stems} | ({"inputs": stems} if len(stems) == 1 else {})
        self.typed = not (table and any(map(table.holds, wanted.labels[:1])))

    def features(self, flag: str, name: str, layout: Layout | None = None) -> Features:
        source = self._holder(flag, name)
        features = source.features(flag, name, layout)
        self._count(source, features.values.shape[0])
        return features

    def labels(self, flag: str, name: str) -> np.ndarray:
        source = self._holder(flag, name)
        self._count(source, len(labels := source.labels(flag, name)))
        return labels

    def text(self, flag: str, name: str) -> np.ndarray:
        source = self._holder(flag, name)
        self._count(source, len(text := source.text(flag, name)))
        return text

    def lacks(self, name: str, layout: Layout) -> bool:
        if self._table and layout.get("columns"):
            return self._table.lacks(name, layout)
        return not self.holds(name) and not (self._table and matching(self._table.names, name))

    def check(self) -> None:
        self.ids()

    def ids(self) -> np.ndarray:
        name = self._id or "id"
        holders = [source for source in self._all if source.holds(name)]
        if not holders and self._id:
            self.match("id", name)
        found = [source.text("id", name).ravel() for source in holders]
        if any(not np.array_equal(ids, found[0]) for ids in found):
            raise UserError(f"The rows of {self.where} differ in '{name}'. Put them in the same order.")
        if not found and not self._table:
            return np.arange(max(self._lengths.values(), default=0))
        source = holders[0] if holders else self._all[-1]
        self._count(source, len(ids := found[0] if found else source.ids()))
        return ids

    def _holder(self, flag: str, name: str) -> Source:
        holders = [source for source in self._all if source.holds(name)]
        if len(holders) > 1:
            raise UserError(
                f"--{flag}: {holders[0].where} and {holders[1].where} both have '{name}'. Rename one."
            )
        if not holders and not self._table:
            raise UserError(f"--{flag}: {self.where} has no '{name}'. {choices(name, self.names)}")
        return holders[0] if holders else self._all[-1]

    def _count(self, source: Source, rows: int) -> None:
        self._lengths[source.where] = rows
        if len(set(self._lengths.values())) > 1:
            lengths = ", ".join(f"{where} has {length:,}" for where, length in self._lengths.items())
            raise UserError(
                f"The files differ in their number of rows: {lengths}. Each needs one per sample."
            )
