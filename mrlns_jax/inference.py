"""Applies a model to arrays on the host, a block of rows at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mrlns_jax.frames import Modality, pooled
from mrlns_jax.model import Model, Weights, exported
from sweep_jax.blocks import by_blocks, take
from sweep_jax.memory import tree_bytes

Tree = Any

_BLOCK_BYTES = 2**23


def block_size(inputs: Tree) -> int:
    """How many rows to compute at once."""
    if any(leaf.ndim == 2 and leaf.dtype.kind == "i" for leaf in jax.tree.leaves(inputs)):
        return 32  # Tokens are small, and their encodings are not.
    return int(np.clip(_BLOCK_BYTES // tree_bytes(take(inputs, slice(1))), 8, 512))


class Inference:
    """One model's compiled functions. They serve every run that has its networks."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.encode, self.predict = jax.jit(model.encode), jax.jit(model.predict)
        self._codes, self.complements = jax.jit(self._pooled_codes), jax.jit(self._complements)

    def outputs(self, weights: Weights, inputs: Tree, rows: np.ndarray) -> np.ndarray:
        """The main predictor's values or logits."""
        return self.apply(self.predict, exported(weights), inputs, rows)

    def codes(self, weights: Weights, inputs: Tree, rows: np.ndarray) -> Tree:
        """R_I and R_S, averaged over time: for each modality, two N×d arrays."""
        return self.apply(self._codes, exported(weights), inputs, rows)

    def apply(self, function: Callable[..., Tree], weights: Weights, inputs: Tree, rows: np.ndarray) -> Any:
        """`function` takes the weights and a block of encoded inputs."""
        weights = jax.device_put(weights)
        return by_blocks(
            lambda own: function(weights, self.encoded(weights, inputs, own)), rows, block_size(inputs)
        )

    def encoded(self, weights: Weights, inputs: Tree, rows: np.ndarray) -> list[Modality]:
        block = list(take(inputs, rows))
        return list(self.encode(exported(weights), block)) if "text" in weights[0] else block

    def _pooled_codes(self, weights: Weights, inputs: Sequence[Modality]) -> list[tuple[Array, Array]]:
        return [(pooled(a), pooled(b)) for a, b in zip(*self.model.codes(weights, inputs)[:2], strict=True)]

    def _complements(self, weights: Weights, inputs: Sequence[Modality]) -> tuple[Array, Array, Array]:
        """The heads' outputs on R and on C, and ‖R − C‖₂. Each is B×2×M, for invariant and specific codes."""
        both = [self.model.codes(weights, inputs, part) for part in ("extractor", "complement")]
        distances = [
            [jnp.linalg.norm(pooled(r) - pooled(c), axis=-1) for r, c in zip(own, other, strict=True)]
            for own, other in zip(both[0][:2], both[1][:2], strict=True)
        ]
        own, other = (jnp.moveaxis(self.model.head_outputs(weights, codes), 2, 0) for codes in both)
        return own, other, jnp.moveaxis(jnp.array(distances), 2, 0)
