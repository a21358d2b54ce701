"""Orbax checkpoints: a numbered folder per group of runs, and in it one folder per saved step."""

import math
import os
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sweep_jax.runs import Tree

_FORMAT = 1


class CheckpointError(Exception):
    """A checkpoint is missing, damaged, or does not belong to this sweep."""


def _manager(directory: Path, writes: bool) -> Any:
    import orbax.checkpoint as ocp  # Takes seconds, which users of the losses alone should not pay.

    own = jax.process_index()  # It writes alone, so Orbax must not wait for other processes.
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2,
        create=False,
        cleanup_tmp_directories=writes,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own}),
    )
    return ocp.CheckpointManager(directory.resolve(), options=options)


def _index(tree: Tree) -> list[list[Any]]:
    return [
        [jax.tree_util.keystr(path, simple=True, separator="/"), str(leaf.dtype), list(leaf.shape)]
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]


def _checksums(arrays: dict[str, np.ndarray]) -> dict[str, int]:
    return {dtype: zlib.crc32(array.view(np.uint8).data) for dtype, array in arrays.items()}


@dataclass(frozen=True)
class Checkpoint:
    """One group of runs at one step.

    The leaves are stored end to end, one array per type, beside an index of their names and shapes.
    Orbax's cost is per array, so this saves many times faster than the tree itself.
    """

    directory: Path
    step: int
    runs: list[str]

    def write(self, tree: Tree) -> None:
        """Saves host arrays. The step appears whole or not at all."""
        from orbax.checkpoint import args

        parts: dict[str, list[np.ndarray]] = {}
        for leaf in jax.tree.leaves(tree):
            parts.setdefault(str(leaf.dtype), []).append(leaf.ravel())
        arrays = {dtype: np.concatenate(leaves) for dtype, leaves in parts.items()}
        meta = {"format": _FORMAT, "runs": self.runs, "index": _index(tree), "crc32": _checksums(arrays)}
        contents = args.Composite(arrays=args.StandardSave(arrays), meta=args.JsonSave(meta))
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with _manager(self.directory, writes=True) as manager:
                manager.save(self.step, args=contents, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports the system's errors as the second.
            found = re.search(r"os_error_code='(\d+)'", str(error))
            code = int(found[1]) if found else getattr(error, "errno", None)
            reason = os.strerror(code) if code else str(error).partition("\n")[0]
            raise CheckpointError(
                f"Cannot save a checkpoint in {self.directory} ({reason}). Earlier ones are kept: make room "
                "or allow writing, and training goes on from them."
            ) from error

    def read(self, template: Tree) -> Tree:
        """Loads into the structure of `template`, whose names, types and shapes must match."""
        from orbax.checkpoint import args

        index = _index(template)
        meta = _meta(self.directory, self.step)
        if (saved := meta["index"]) != index:
            odd = next((leaf for leaf in index + saved if leaf not in saved or leaf not in index), index[0])
            raise CheckpointError(f"{self.directory} holds another model: {odd[0]} {odd[2]} does not match.")
        sizes: dict[str, int] = {}
        starts = []
        for _, dtype, shape in index:
            starts.append(sizes.get(dtype, 0))
            sizes[dtype] = starts[-1] + math.prod(shape)
        empty = {dtype: np.empty(size, dtype) for dtype, size in sizes.items()}
        arrays = _restore(self.directory, self.step, "arrays", args.StandardRestore(empty))
        if _checksums(arrays) != meta["crc32"]:
            raise _damaged(self.directory, self.step)
        leaves = [
            arrays[dtype][start : start + math.prod(shape)].reshape(shape)
            for start, (_, dtype, shape) in zip(starts, index, strict=True)
        ]
        return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _restore(directory: Path, step: int, item: str, request: Any) -> Any:
    from orbax.checkpoint import args

    try:
        with _manager(directory, writes=False) as manager:
            return manager.restore(step, args=args.Composite(**{item: request}))[item]
    except Exception as error:  # Orbax and TensorStore report damage with many types, down to Exception.
        raise _damaged(directory, step) from error


def _meta(directory: Path, step: int) -> dict[str, Any]:
    from orbax.checkpoint import args

    meta = _restore(directory, step, "meta", args.JsonRestore())
    if not isinstance(meta, dict) or not isinstance(meta.get("format"), int):
        raise _damaged(directory, step)
    if meta["format"] > _FORMAT:
        raise CheckpointError(f"{directory} has format {meta['format']}. Upgrade this package to read it.")
    if not {"runs", "index", "crc32"} <= set(meta):
        raise _damaged(directory, step)
    return meta


def _damaged(directory: Path, step: int) -> CheckpointError:
    before = "on from the one before it" if len(_numbered(directory)) > 1 else "its runs again"
    return CheckpointError(
        f"The checkpoint {directory / str(step)} cannot be read. Restore that folder, or delete it to train "
        f"{before}."
    )


def _numbered(directory: Path) -> list[int]:
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())


def latest_checkpoints(directory: Path) -> list[Checkpoint]:
    """The newest checkpoint of each group."""
    found = []
    for group in (directory / str(number) for number in _numbered(directory)):
        if steps := _numbered(group):
            found.append(Checkpoint(group, steps[-1], _meta(group, steps[-1])["runs"]))
    return found


def new_group(directory: Path) -> Path:
    """A name for a group's folder that no other group has."""
    return directory / str(max(_numbered(directory), default=-1) + 1)
