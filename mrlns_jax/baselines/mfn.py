"""Memory Fusion Network (Zadeh et al., 2018)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mrlns_jax.backbones.base import Codes
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.frames import Frames, word_aligned
from mrlns_jax.layers import Affine, affine, dropout, mlp
from mrlns_jax.recipe import Recipe
from mrlns_jax.recurrent import States, lstm


class Memory(NamedTuple):
    """The memory's width, and the hidden width and dropout of the MLPs that write to it."""

    width: int
    candidate: tuple[int, float]
    retain: tuple[int, float]
    update: tuple[int, float]


def recurrent_states(inputs: Sequence[Frames], widths: Sequence[int]) -> list[States]:
    return [lstm(x.values.shape[-1], width)(x) for x, width in zip(inputs, widths, strict=True)]


def previous(states: Array) -> Array:
    """B×T×H states, one step earlier."""
    return jnp.pad(states[:, :-1], ((0, 0), (1, 0), (0, 0)))


def attended_cells(states: Sequence[States], hidden: int, rate: float, mask: Array) -> Array:
    """a = κ ⊙ softmax(MLP(κ)), where κ holds the cell states before and after each step."""
    cells = jnp.concatenate([state.cell for state in states], axis=-1)
    both = jnp.concatenate([previous(cells), cells], axis=-1)
    return both * jax.nn.softmax(mlp(both, hidden, rate, both.shape[-1], mask))


def summary(states: Sequence[States], attended: Array, mask: Array, sizes: Memory) -> Array:
    """The final hidden states and memory M, where M ← γ₁ ⊙ M + γ₂ ⊙ tanh(MLP(a)) and γ = σ(MLP([a; M])).

    Only M's share of the gates depends on the step before, so all else is computed outside the loop.
    """
    attended, mask, width = attended.swapaxes(0, 1), mask.swapaxes(0, 1), attended.shape[-1]
    gates, known = [], []
    for hidden, rate in (sizes.retain, sizes.update):
        first = affine(width + sizes.width, hidden)
        share = Affine(first.kernel[:width], first.bias)(attended, mask)
        gates.append((Affine(first.kernel[width:]), affine(hidden, sizes.width)))
        known.append((share, dropout(jnp.ones_like(share), rate)))

    def step(memory: Array, now: Any) -> tuple[Array, None]:
        shares, candidate, real = now
        retain, update = (
            nn.sigmoid(second(kept * nn.relu(share + first(memory, real)), real))
            for (first, second), (share, kept) in zip(gates, shares, strict=True)
        )
        return jnp.where(real, retain * memory + update * candidate, memory), None

    candidates = jnp.tanh(mlp(attended, *sizes.candidate, sizes.width, mask))
    memory = jax.lax.scan(step, jnp.zeros_like(candidates[0]), (known, candidates, mask))[0]
    return jnp.concatenate([*(state.hidden[:, -1] for state in states), memory], axis=-1)


class MFN(Baseline):
    recipe = Recipe(batch_size=128, learning_rate=2e-3, patience=8)
    needs_alignment = True

    def predict(self, codes: Codes, outputs: int, training: bool) -> Array:
        inputs = word_aligned(codes.extra)
        states, sizes = recurrent_states(inputs, (256, 32, 256)), Memory(400, (64, 0), (256, 0.7), (32, 0.5))
        mask = inputs[0].mask
        return mlp(summary(states, attended_cells(states, 32, 0.2, mask), mask, sizes), 128, 0, outputs)
