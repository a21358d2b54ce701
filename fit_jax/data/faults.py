"""Gathers the faults of an input, so that one message names them all."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

_MAX_FAULTS = 20
_MAX_NAMES = 8


class Faults(list[str]):
    """Sentences that each name a fault and its cure."""

    @contextlib.contextmanager
    def noted(self, prefix: str = "") -> Iterator[None]:
        """Notes a `ValueError` of the block, and goes on."""
        try:
            yield
        except ValueError as error:
            self.append(prefix + str(error))

    def refuse(self) -> None:
        """Raises one `ValueError` if there are any."""
        if self:
            rest = [f"There are {len(self) - _MAX_FAULTS:,} more faults."] if len(self) > _MAX_FAULTS else []
            raise ValueError("\n".join(self[:_MAX_FAULTS] + rest))


def listed(names: Sequence[Any]) -> str:
    """Returns the first few names in quotes, and the count of the others."""
    rest = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(map(repr, names[:_MAX_NAMES])) + rest
