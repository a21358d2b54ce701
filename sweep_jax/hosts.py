"""Synchronises the processes of a `jax.distributed` job. Only the first reads and writes checkpoints."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather


def _bytes_of_first(data: bytes) -> np.ndarray:
    """Returns the first process's bytes. Every process must pass the same number of them."""
    return np.asarray(broadcast_one_to_all(np.frombuffer(data, np.uint8)), np.uint8)


@dataclass(frozen=True)
class Hosts:
    """The processes that train together. If `several`, all must make the same calls in the same order."""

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
        """Returns each number's maximum over the processes."""
        return process_allgather(np.int32(numbers)).max(axis=0).tolist() if self.several else list(numbers)  # type: ignore[arg-type]

    def least_bytes(self, size: int) -> int:
        """Returns the minimum of a size over the processes. It is rounded to KiB to fit in an int32."""
        return -1024 * self.largest(-min(size // 1024, 2**31 - 1))[0]

    def leaves_of_first(self, leaves: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the first process's named arrays, whose shapes the others need not know."""
        if not self.several:
            return leaves
        index = self.value_of_first({name: (leaf.shape, str(leaf.dtype)) for name, leaf in leaves.items()})
        own = [leaves[name] if self.first else np.zeros(*index[name]) for name in index]
        raw = _bytes_of_first(b"".join(leaf.tobytes() for leaf in own))
        parts = np.split(raw, np.cumsum([leaf.nbytes for leaf in own])[:-1])
        return {name: p.view(x.dtype).reshape(x.shape) for name, p, x in zip(index, parts, own, strict=True)}

    def value_of_first(self, value: Any) -> Any:
        """Returns the first process's `value`, which must be in JSON's types."""
        if not self.several:
            return value
        text = json.dumps(value).encode()
        (length,) = self.largest(len(text))
        return json.loads(_bytes_of_first(text.ljust(length)).tobytes())
