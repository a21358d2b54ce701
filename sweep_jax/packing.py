"""Keeps a model's small arrays in one vector while it trains.

Updating, checking and copying the weights needs several kernels for each array, and compiling those would
take as long as compiling the model. Large arrays stay separate, as joining them costs more than it saves.
"""

import itertools
import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sweep_jax.runs import Tree

_SMALL = 2**13


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """A tree with its small leaves concatenated in `vector`, and its large leaves listed in `other`.

    `shapes` has the shape of each small leaf, and None for each large one. The arrays may have leading axes,
    such as one for the runs. NumPy arrays stay on the host.
    """

    vector: Any
    other: list[Any]
    structure: Any = field(metadata={"static": True})
    shapes: tuple[tuple[int, ...] | None, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, tree: Tree) -> "Packed":
        leaves, structure = jax.tree.flatten(tree)
        shapes = tuple(x.shape if x.dtype == jnp.float32 and x.size <= _SMALL else None for x in leaves)
        return cls(None, [], structure, shapes).holding(tree)

    def holding(self, tree: Tree) -> "Packed":
        """Packs another tree of the same shapes."""
        small, other = [], []
        for leaf, shape in zip(self.structure.flatten_up_to(tree), self.shapes, strict=True):
            if shape is None:
                other.append(leaf)
            else:
                small.append(leaf.reshape(*leaf.shape[: leaf.ndim - len(shape)], math.prod(shape)))
        join: Any = np.concatenate if all(isinstance(leaf, np.ndarray) for leaf in small) else jnp.concatenate
        return replace(self, vector=join(small, axis=-1) if small else None, other=other)

    def tree(self) -> Tree:
        ends, other = (
            itertools.accumulate(0 if s is None else math.prod(s) for s in self.shapes),
            iter(self.other),
        )

        def leaf(shape: tuple[int, ...] | None, end: int) -> Any:
            if shape is None:
                return next(other)
            return self.vector[..., end - math.prod(shape) : end].reshape((*self.vector.shape[:-1], *shape))

        return jax.tree.unflatten(self.structure, map(leaf, self.shapes, ends))
