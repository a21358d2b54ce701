"""Collects the faults of a user's data, so that one message names them all."""

import contextlib
from collections.abc import Iterator, Sequence

from experiments.harness.errors import UserError

_MAX_LISTED = 20


class Faults(UserError):
    """Its arguments are the faults, each with its cure."""

    def __str__(self) -> str:
        return " ".join(self.args)

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """Adds the block's error to the faults, and carries on after the block."""
        try:
            yield
        except UserError as error:
            self.args = tuple(dict.fromkeys(self.args + error.args))

    def refuse(self) -> None:
        if self.args:
            raise self


def listed(items: Sequence[object], separator: str = ", ", most: int = _MAX_LISTED) -> str:
    """Joins the first items for a message, and counts the others."""
    more = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return separator.join([*map(str, items[:most]), *more])
