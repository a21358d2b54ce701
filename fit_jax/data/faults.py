"""Gathers the faults of an input, so that one message names them all."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_MAX_FAULTS = 20


class Faults(list[str]):
    """Sentences that each name a fault and its cure. `error` is the exception that is noted and raised."""

    error: type[Exception] = ValueError

    @contextlib.contextmanager
    def noted(self, prefix: str = "") -> Iterator[None]:
        """Notes an `error` of the block, and goes on."""
        try:
            yield
        except self.error as error:
            self.append(prefix + str(error))

    def refuse(self) -> None:
        """Raises one `error` if there are any faults, with one line for each distinct fault."""
        if faults := list(dict.fromkeys(self)):
            lines = list(dict.fromkeys("\n".join(faults[:_MAX_FAULTS]).splitlines()))
            if len(faults) > _MAX_FAULTS:
                lines.append(f"There are {len(faults) - _MAX_FAULTS:,} more faults.")
            raise self.error("\n".join(lines))


def listed(
    items: Sequence[Any], separator: str = ", ", most: int = 8, spell: Callable[[Any], str] = repr
) -> str:
    """Joins the first items for a message, by default in quotes, and counts the others."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(map(spell, items[:most])) + rest
