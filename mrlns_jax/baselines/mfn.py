"""Memory Fusion Network (Zadeh et al., 2018): an LSTM for each modality, and a gated memory of all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames
from fit_jax.nn.attention import Affine
from fit_jax.nn.layers import dropout
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.networks.layers import Linear, LinearMLP
from mrlns_jax.networks.modalities import NAMES, word_aligned
from mrlns_jax.networks.recurrent import States, lstm
from mrlns_jax.training.recipe import Recipe


class Memory(NamedTuple):
    """The memory's width, and the hidden width and dropout of the MLPs that write to it."""

    width: int
    candidate: tuple[int, float]
    retain: tuple[int, float]
    update: tuple[int, float]


def recurrent_states(inputs: Sequence[Frames], widths: Sequence[int]) -> list[States]:
    return [lstm(f"{NAMES[m]}_lstm", x.values.shape[-1], widths[m])(x) for m, x in enumerate(inputs)]


def previous(states: Array) -> Array:
    """Returns B×T×H states as they were one step earlier."""
    return jnp.pad(states[:, :-1], ((0, 0), (1, 0), (0, 0)))


def attended_cells(states: Sequence[States], hidden: int, rate: float, mask: Array) -> Array:
    """Returns a = κ ⊙ softmax(MLP(κ)), where κ holds the cell states before and after each step."""
    cells = jnp.concatenate([state.cell for state in states], axis=-1)
    both = jnp.concatenate([previous(cells), cells], axis=-1)
    return both * jax.nn.softmax(LinearMLP((hidden,), both.shape[-1], rate, name="attention")(both, mask))


def summary(states: Sequence[States], attended: Array, mask: Array, sizes: Memory) -> Array:
    """Returns the final hidden states and memory M ← γ₁ ⊙ M + γ₂ ⊙ tanh(MLP(a)), with γ = σ(MLP([a; M])).

    Only M's share of the gates depends on the step before, so all else is computed outside the loop.
    """
    attended, mask, width = attended.swapaxes(0, 1), mask.swapaxes(0, 1), attended.shape[-1]
    gates, known = [], []
    for name, (hidden, rate) in {"retain": sizes.retain, "update": sizes.update}.items():
        first = Linear(hidden, name=f"{name}_hidden").weights(width + sizes.width)
        share = Affine(first.kernel[:width], first.bias)(attended, mask)
        gates.append((Affine(first.kernel[width:]), Linear(sizes.width, name=f"{name}_gate").weights(hidden)))
        known.append((share, dropout(jnp.ones_like(share), rate)))

    def step(memory: Array, now: Any) -> tuple[Array, None]:
        shares, candidate, real = now
        retain, update = (
            nn.sigmoid(second(kept * nn.relu(share + first(memory, real)), real))
            for (first, second), (share, kept) in zip(gates, shares, strict=True)
        )
        return jnp.where(real, retain * memory + update * candidate, memory), None

    hidden, rate = sizes.candidate
    candidates = jnp.tanh(LinearMLP((hidden,), sizes.width, rate, name="candidate")(attended, mask))
    memory = jax.lax.scan(step, jnp.zeros_like(candidates[0]), (known, candidates, mask))[0]
    return jnp.concatenate([*(state.hidden[:, -1] for state in states), memory], axis=-1)


class MFN(Baseline):
    """The Memory Fusion Network of Zadeh et al. (2018).

    Each modality has an LSTM. At each word, attention over their cell states writes to a gated memory. An MLP
    predicts from the final hidden states and the memory.

    It is designed for word-aligned data. Other audio and vision are resampled to one frame for each word.
    """

    recipe = Recipe(batch_size=128, learning_rate=2e-3, patience=8)
    needs_alignment = True

    def predict(self, inputs: Sequence[Frames], outputs: int, training: bool) -> Array:
        inputs = word_aligned(inputs)
        states, sizes = recurrent_states(inputs, (256, 32, 256)), Memory(400, (64, 0), (256, 0.7), (32, 0.5))
        final = summary(states, attended_cells(states, 32, 0.2, inputs[0].mask), inputs[0].mask, sizes)
        return LinearMLP((128,), outputs, name="head")(final)
