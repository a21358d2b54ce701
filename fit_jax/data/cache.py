"""Computes what is slow once for each file or text, in batches, and keeps it in the user's cache folder."""

import contextlib
import hashlib
import io
import sqlite3
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from tqdm.auto import tqdm

from fit_jax.data import media

BATCH = 32
_MAX_BYTES = 2**33
_LOCK_SECONDS = 60

Compute = Callable[[list[int]], Iterable[np.ndarray]]  # from places among the items to an array for each


def cache_folder(name: str) -> Path:
    """Returns the folder for something that is slow to make. It may not exist, and is safe to delete."""
    return platformdirs.user_cache_path("mrlns-nested-vae") / name


class _Store:
    """Arrays by key, of which the oldest go when it is full. If it cannot be used, it warns and is empty."""

    def __init__(self) -> None:
        self._path = cache_folder("embeddings") / "arrays.sqlite3"
        self._db: sqlite3.Connection | None = None
        with self._optional():
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)  # They derive from the user's data.
            self._db = sqlite3.connect(self._path, _LOCK_SECONDS)
            self._db.execute("CREATE TABLE IF NOT EXISTS arrays (key BLOB PRIMARY KEY, npy BLOB)")

    def get(self, key: bytes) -> np.ndarray | None:
        with self._optional():
            if self._db and (
                row := self._db.execute("SELECT npy FROM arrays WHERE key = ?", [key]).fetchone()
            ):
                return np.load(io.BytesIO(row[0]))
        return None

    def add(self, arrays: Mapping[bytes, np.ndarray]) -> None:
        if not (db := self._db):
            return
        with self._optional(), db:
            pages, free, size = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            if (pages - free) * size > _MAX_BYTES:
                db.execute(
                    "DELETE FROM arrays WHERE rowid <= (SELECT (3 * min(rowid) + max(rowid)) / 4 FROM arrays)"
                )
            for key, array in arrays.items():
                np.save(file := io.BytesIO(), array)
                db.execute("INSERT OR REPLACE INTO arrays VALUES (?, ?)", [key, file.getvalue()])

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    @contextlib.contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, EOFError) as error:
            self.close()
            message = (
                f"The cache {self._path} cannot be used ({error}), so nothing is kept. It is safe to delete."
            )
            warnings.warn(message, stacklevel=1)


def cached(
    title: str, recipe: str, items: Sequence[bytes], compute: Compute
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yields the array of each distinct item, with the places that have that item, in any order.

    Args:
        title: What the progress bar is labelled with.
        recipe: All that decides an array, other than its item.
        items: Each one's contents, or their digest.
        compute: What makes the arrays that are not kept yet. It gets the shortest items first.
    """
    places: dict[bytes, list[int]] = {}
    for place, item in enumerate(items):
        places.setdefault(hashlib.sha256(recipe.encode() + b"\0" + item).digest(), []).append(place)
    with contextlib.closing(_Store()) as store:
        new = []
        for key, own in places.items():
            if (array := store.get(key)) is None:
                new.append(key)
            else:
                yield own, array
        new.sort(key=lambda key: len(items[places[key][0]]))  # Texts of one length need no padding.
        pause = 0.5 if sys.stderr.isatty() else 30
        with tqdm(desc=title, total=len(new), mininterval=pause, delay=5) as bar:
            for keys in (new[first : first + BATCH] for first in range(0, len(new), BATCH)):
                arrays = dict(zip(keys, compute([places[key][0] for key in keys]), strict=True))
                store.add(arrays)
                bar.update(len(keys))
                yield from ((places[key], array) for key, array in arrays.items())


def file_items(paths: Any) -> list[bytes]:
    """Returns the digest of each file in a Series, as an item for `cached`."""
    items = []
    for row, path in paths.items():
        with media.in_row(row):
            try:
                items.append(media.digest(path).encode())
            except FileNotFoundError as error:
                raise media.not_a_file(path) from error
            except OSError as error:
                raise ValueError(f"Cannot open {path} ({error.strerror}).") from error
    return items
