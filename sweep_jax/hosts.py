"""Keeps the processes of a `jax.distributed` job in step. The first alone reads and writes checkpoints."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from sweep_jax.runs import Tree


@dataclass(frozen=True)
class Hosts:
    """With `several`, every process of the job must make the same calls in the same order."""

    several: bool

    @classmethod
    def of(cls, devices: Sequence[Any]) -> "Hosts":
        count = len({device.process_index for device in devices})
        if count not in (1, jax.process_count()):
            raise ValueError("devices must be those of this process alone, or include some of every process.")
        return cls(count > 1)

    @property
    def first(self) -> bool:
        return not self.several or jax.process_index() == 0

    def largest(self, *numbers: int) -> list[int]:
        """Each number's maximum over the processes."""
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(np.int32(numbers)).max(axis=0).tolist() if self.several else list(numbers)  # type: ignore[arg-type]

    def arrays_of_first(self, tree: Tree) -> Tree:
        """The other processes give arrays of the same shapes and types."""
        from jax.experimental.multihost_utils import broadcast_one_to_all

        if not self.several:
            return tree
        leaves, structure = jax.tree.flatten(tree)
        raw = broadcast_one_to_all(np.concatenate([leaf.ravel().view(np.uint8) for leaf in leaves]))
        parts = np.split(np.asarray(raw, np.uint8), np.cumsum([leaf.nbytes for leaf in leaves]))
        return jax.tree.unflatten(
            structure, [part.view(x.dtype).reshape(x.shape) for part, x in zip(parts, leaves, strict=False)]
        )

    def value_of_first(self, value: Any) -> Any:
        """`value` is in JSON's types."""
        if not self.several:
            return value
        text = json.dumps(value).encode()
        (length,) = self.largest(len(text))
        return json.loads(self.arrays_of_first(np.frombuffer(text.ljust(length), np.uint8)).tobytes())
