"""The error that a user can cure."""

import contextlib
import difflib
import functools
import re
from collections.abc import Iterable, Iterator

from fit_jax.data import faults

# A name in backticks is a setting, unless it is a kind of column or an extra.
_SETTING = re.compile(r"`(?!category`)(\w+(=\w+)?)`(?! extra)")


class UserError(Exception):
    """Ends a command with this message and no traceback. It names what is at fault, and the cure."""


class UserFaults(faults.Faults):
    error = UserError


listed = functools.partial(faults.listed, most=20, spell=str)


@contextlib.contextmanager
def as_user_error(before: str = "", after: str = "") -> Iterator[None]:
    """Passes on a library's refusal. A setting that it quotes as `name=value` is spelled as a flag."""
    try:
        yield
    except ValueError as error:
        message = _SETTING.sub(r"--\1", " ".join(str(error).splitlines()))
        raise UserError(
            before + message.replace("eclare its kind as", "eclare its kind in --kinds as") + after
        ) from error


def first_line(error: BaseException) -> str:
    """Returns another library's reason, to go inside a message."""
    return str(error).strip().partition("\n")[0].rstrip(".:")


def choices(given: str, known: Iterable[str]) -> str:
    """Returns the end of a message about an unknown name."""
    names = list(known)
    close = difflib.get_close_matches(given.casefold(), names, n=1)
    return (f"Did you mean {close[0]}? " if close else "") + f"Choose from: {listed(names)}."
