"""The error that a user can cure."""

import difflib
from collections.abc import Iterable

_MOST_NAMES = 20


class UserError(Exception):
    """Ends a command with this message and no traceback. It names what is at fault, and the cure."""


def first_line(error: BaseException) -> str:
    """Another library's reason, to go inside a message."""
    return str(error).strip().partition("\n")[0].rstrip(".:")


def choices(given: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = list(known)
    close = difflib.get_close_matches(given.casefold(), names, n=1)
    shown = ", ".join(names[:_MOST_NAMES]) + (
        f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
    )
    return (f"Did you mean {close[0]}? " if close else "") + f"Choose from: {shown}."
