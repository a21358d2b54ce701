"""Writes files atomically."""

import contextlib
import functools
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds `path` to any `OSError`, because the system reports write errors without a path."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def _inherit(path: Path, old: os.stat_result) -> None:
    """Gives a file the owner and the mode of the one that it replaces. Another group gets no rights."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError, AttributeError):  # Only root gives files away; Windows never does.
            os.chown(path, owner, group)
    path.chmod(old.st_mode & (0o777 if path.stat().st_gid == old.st_gid else 0o707))


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `target` when the block ends. After an error, `target` is unchanged.

    Of several writers at once, the last to finish wins. A symbolic link stays, and its file is replaced. A
    pipe or a device is written to directly.
    """
    with naming(target), contextlib.ExitStack() as stack:
        old = target.stat() if target.exists() else None
        if old and not target.is_file():
            yield stack.enter_context(target.open("wb"))
            return
        real = Path(os.path.realpath(target))
        real.parent.mkdir(parents=True, exist_ok=True)
        partial = real.with_name(f".{secrets.token_hex(8)}.partial")
        with open(partial, "xb", opener=functools.partial(os.open, mode=0o600 if old else 0o666)) as file:
            stack.callback(partial.unlink, missing_ok=True)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old:
            _inherit(partial, old)
        partial.replace(real)
