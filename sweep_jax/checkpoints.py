"""Orbax checkpoints: a numbered folder per group of runs, and in it one folder per saved step."""

import contextlib
import math
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sweep_jax.runs import Tree

Leaves = dict[str, np.ndarray]
Upgrade = Callable[[Leaves], Mapping[str, np.ndarray]]

_FORMAT = 3
_GLOB_OR_URL = re.compile(
    r"[\[*?\\]|gs:/"
)  # Orbax takes such a path for a glob or a URL, and loses the arrays.


class CheckpointError(Exception):
    """Raised when a checkpoint is missing, is damaged, or does not belong to this sweep."""


@contextlib.contextmanager
def _manager(directory: Path, writes: bool) -> Iterator[Any]:
    import orbax.checkpoint as ocp  # Imported late, because importing it takes seconds.

    own = jax.process_index()  # This process writes alone, so Orbax must not wait for the others.
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2,
        create=False,
        cleanup_tmp_directories=writes,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own}),
    )
    with contextlib.ExitStack() as stack:
        path = directory.resolve()
        if _GLOB_OR_URL.search(path.as_posix()):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "link")
            path.symlink_to(directory.resolve(), target_is_directory=True)
        yield stack.enter_context(ocp.CheckpointManager(path, options=options))


def _by_name(pairs: Iterable[tuple[str, np.ndarray]]) -> Leaves:
    leaves: Leaves = {}
    for name, leaf in pairs:
        while name in leaves:  # A key with a slash in it can spell another leaf's path.
            name += "'"
        leaves[name] = leaf
    return leaves


def _named(tree: Tree) -> Leaves:
    paths = jax.tree.leaves_with_path(tree)
    return _by_name((jax.tree_util.keystr(path, simple=True, separator="/"), leaf) for path, leaf in paths)


def _checksums(arrays: Leaves) -> dict[str, int]:
    return {dtype: zlib.crc32(array.view(np.uint8).data) for dtype, array in arrays.items()}


@dataclass(frozen=True)
class Checkpoint:
    """The saved state of one group of runs at one step.

    The leaves are concatenated into one array for each data type, beside an index of their names and shapes.
    Orbax has a fixed cost for each array, so this is many times faster than saving the tree itself.
    """

    directory: Path
    step: int
    runs: list[str]
    data: list[str] | None  # The fingerprint of what each run trains on. Formats 1 and 2 have none.

    def write(self, tree: Tree) -> None:
        """Saves a tree of NumPy arrays atomically: the step is either complete or absent."""
        from orbax.checkpoint import args

        parts: dict[str, list[np.ndarray]] = {}
        for leaf in jax.tree.leaves(tree):
            parts.setdefault(str(leaf.dtype), []).append(leaf.ravel())
        arrays = {dtype: np.concatenate(leaves) for dtype, leaves in parts.items()}
        index = [[name, str(leaf.dtype), leaf.shape] for name, leaf in _named(tree).items()]
        meta = {"format": _FORMAT, "runs": self.runs, "index": index, "crc32": _checksums(arrays)}
        meta["data"] = self.data
        contents = args.Composite(arrays=args.StandardSave(arrays), meta=args.JsonSave(meta))
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with _manager(self.directory, writes=True) as manager:
                manager.save(self.step, args=contents, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports the system's errors as ValueError.
            found = re.search(r"os_error_code='(\d+)'", str(error))
            code = int(found[1]) if found else getattr(error, "errno", None)
            reason = os.strerror(code) if code else str(error).partition("\n")[0]
            raise CheckpointError(
                f"Cannot save a checkpoint in {self.directory} ({reason}). Earlier ones are kept: make room "
                "or allow writing, and training goes on from them."
            ) from error

    def read(self, upgrade: Upgrade | None = None) -> Leaves:
        """Returns the leaves by name. Those of format 1 pass through `upgrade`."""
        meta = _meta(self.directory, self.step)
        sizes: dict[str, int] = {}
        places = []
        for name, dtype, shape in meta["index"]:
            start = sizes.get(dtype, 0)
            sizes[dtype] = start + math.prod(shape)
            places.append((name, dtype, slice(start, sizes[dtype]), shape))
        empty = {dtype: np.empty(size, dtype) for dtype, size in sizes.items()}
        arrays = _restore(self.directory, self.step, "arrays", empty)
        if _checksums(arrays) != meta["crc32"]:
            raise _damaged(self.directory, self.step)
        leaves = _by_name((name, arrays[dtype][span].reshape(shape)) for name, dtype, span, shape in places)
        try:
            return dict(upgrade(leaves)) if upgrade and meta["format"] == 1 else leaves
        except (LookupError, ValueError) as error:
            raise CheckpointError(f"{self.directory} holds another model: upgrade gave {error!r}.") from error

    def matched(self, saved: Tree, template: Tree) -> Tree:
        """Returns the saved leaves in the structure of `template`. Names, types and shapes must agree."""
        found, wanted = _named(saved), _named(template)
        there, here = ({name: f"{x.dtype}{list(x.shape)}" for name, x in y.items()} for y in (found, wanted))
        if name := next((name for name in here | there if here.get(name) != there.get(name)), None):
            what = "optimiser, so it cannot train on" if name.startswith("optimizer") else "model"
            difference = f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here"
            raise CheckpointError(f"{self.directory} holds another {what}: {difference}.")
        return jax.tree.unflatten(jax.tree.structure(template), [found[name] for name in wanted])


def _restore(directory: Path, step: int, item: str, template: Leaves | None = None) -> Any:
    from orbax.checkpoint import args

    request = args.JsonRestore() if template is None else args.StandardRestore(template)
    try:
        with _manager(directory, writes=False) as manager:
            return manager.restore(step, args=args.Composite(**{item: request}))[item]
    except Exception as error:  # Orbax and TensorStore report damage with many types, down to Exception.
        raise _damaged(directory, step) from error


def _meta(directory: Path, step: int) -> dict[str, Any]:
    meta = _restore(directory, step, "meta")
    if not isinstance(meta, dict) or not isinstance(meta.get("format"), int):
        raise _damaged(directory, step)
    if meta["format"] > _FORMAT:
        raise CheckpointError(f"{directory} has format {meta['format']}. Upgrade this package to read it.")
    if not {"runs", "index", "crc32"} <= set(meta):
        raise _damaged(directory, step)
    return meta


def _damaged(directory: Path, step: int) -> CheckpointError:
    before = "on from the one before it" if len(_numbered(directory)) > 1 else "its runs again"
    cure = f"Restore that folder, or delete it to train {before}."
    return CheckpointError(f"The checkpoint {directory / str(step)} cannot be read. {cure}")


def _numbered(directory: Path) -> list[int]:
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())


def latest_checkpoints(directory: Path) -> list[Checkpoint]:
    """Returns the newest checkpoint of each group."""
    groups = (directory / str(number) for number in _numbered(directory))
    newest = [(group, steps[-1], _meta(group, steps[-1])) for group in groups if (steps := _numbered(group))]
    return [Checkpoint(group, step, meta["runs"], meta.get("data")) for group, step, meta in newest]


def new_group(directory: Path) -> Path:
    """Returns an unused path for a new group's folder."""
    return directory / str(max(_numbered(directory), default=-1) + 1)
