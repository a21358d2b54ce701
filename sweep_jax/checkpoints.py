"""Orbax checkpoints: a numbered folder per group of runs, and in it one folder per saved step."""

import math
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

    options = ocp.CheckpointManagerOptions(
        max_to_keep=2,
        create=writes,
        cleanup_tmp_directories=writes,
        enable_async_checkpointing=False,
    )
    return ocp.CheckpointManager(directory.resolve(), options=options)


def _index(tree: Tree) -> list[list[Any]]:
    return [
        [jax.tree_util.keystr(path, simple=True, separator="/"), str(leaf.dtype), list(leaf.shape)]
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]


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
        contents = args.Composite(
            arrays=args.StandardSave({dtype: np.concatenate(leaves) for dtype, leaves in parts.items()}),
            meta=args.JsonSave({"format": _FORMAT, "runs": self.runs, "index": _index(tree)}),
        )
        with _manager(self.directory, writes=True) as manager:
            manager.save(self.step, args=contents, force=True)

    def read(self, template: Tree) -> Tree:
        """Loads into the structure of `template`, whose names, types and shapes must match."""
        from orbax.checkpoint import args

        index = _index(template)
        saved = _restore(self.directory, self.step, "meta", args.JsonRestore())["index"]
        if saved != index:
            odd = next(entry for entry in index + saved if entry not in saved or entry not in index)
            raise CheckpointError(f"{self.directory} holds another model: {odd[0]} {odd[2]} does not match.")
        sizes: dict[str, int] = {}
        starts = []
        for _, dtype, shape in index:
            starts.append(sizes.get(dtype, 0))
            sizes[dtype] = starts[-1] + math.prod(shape)
        empty = {dtype: np.empty(size, dtype) for dtype, size in sizes.items()}
        arrays = _restore(self.directory, self.step, "arrays", args.StandardRestore(empty))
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
        raise CheckpointError(
            f"The checkpoint {directory / str(step)} cannot be read. "
            "Delete that folder to train on from the one before it."
        ) from error


def _numbered(directory: Path) -> list[int]:
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())


def latest_checkpoints(directory: Path) -> list[Checkpoint]:
    """The newest checkpoint of each group."""
    from orbax.checkpoint import args

    found = []
    for group in (directory / str(number) for number in _numbered(directory)):
        if steps := _numbered(group):
            meta = _restore(group, steps[-1], "meta", args.JsonRestore())
            if meta["format"] > _FORMAT:
                raise CheckpointError(
                    f"{group} has format {meta['format']}. Upgrade this package to read it."
                )
            found.append(Checkpoint(group, steps[-1], meta["runs"]))
    return found


def new_group(directory: Path) -> Path:
    """A name for a group's folder that no other group has."""
    return directory / str(max(_numbered(directory), default=-1) + 1)
