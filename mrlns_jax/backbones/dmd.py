"""Decoupled Multimodal Distillation (Li, Wang and Cui, 2023). R_I is its shared code, R_S its private one."""

from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mrlns_jax.backbones.base import Backbone, Codes, Forward, Prediction, mean_error
from mrlns_jax.backbones.dmd_losses import (
    STUDENTS,
    TEACHERS,
    Distillation,
    distillation_loss,
    margin_loss,
    orthogonality_loss,
)
from mrlns_jax.backbones.transformer import Job, transformers
from mrlns_jax.frames import TEXT, Frames, Modality, as_frames
from mrlns_jax.layers import Uniform, affine, dense, dropout
from mrlns_jax.losses import Task
from mrlns_jax.recipe import Recipe


class _Sizes(NamedTuple):
    """Triples are for text, audio and vision."""

    width: int
    heads: int
    kernels: tuple[int, int, int]
    text_dropout: float
    key_dropout: tuple[float, float, float]
    memory_dropout: float
    embedding_dropout: float


_SIZES = {
    "mosi": _Sizes(50, 10, (5, 5, 5), 0.5, (0.3, 0.2, 0.0), 0.3, 0.2),
    "mosei": _Sizes(30, 6, (5, 1, 3), 0.3, (0.4, 0.0, 0.0), 0.4, 0.0),
}


class _Head(NamedTuple):
    outputs: Array
    inner: Array  # r
    residual: Array  # u


def _head(x: Array, width: int, outputs: int) -> _Head:
    inner = nn.relu(dense(x, width))
    residual = x + dense(dropout(inner, 0.5), x.shape[-1])
    return _Head(dense(residual, outputs), inner, residual)


def _flat(x: Array) -> Array:
    return x.reshape(len(x), -1)


class _Heads(nn.Module):
    """A head on each modality's flattened code."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, codes: Sequence[Modality]) -> Prediction:
        heads = [_head(_flat(as_frames(code).values), self.width, self.outputs) for code in codes]
        return Prediction(jnp.stack([head.outputs for head in heads]), [head.inner for head in heads])


def convolved(x: Frames, kernel: Array) -> Frames:
    """An unpadded convolution over time with a D×k×d kernel. A step is real if its whole window is.

    One matrix product serves all k taps, so the wide input is never copied.
    """
    count, steps, width = x.values.shape
    size = kernel.shape[1]
    taps = (x.values.reshape(-1, width) @ kernel.reshape(width, -1)).reshape(count, steps, size, -1)
    values = sum(taps[:, tap : steps - size + 1 + tap, tap] for tap in range(size))
    return Frames(values, jnp.maximum(x.lengths - size + 1, 1))


def _distil(predictions: Array, vectors: Array, width: int, favoured: list[int]) -> Distillation:
    nodes = jnp.concatenate([dense(predictions, width), dense(vectors, width)], axis=-1)
    # A bias here would cancel in the softmax.
    scores = affine(4 * width, 1, bias=False)(jnp.concatenate([nodes[STUDENTS], nodes[TEACHERS]], axis=-1))
    edges, prior = jax.nn.softmax(scores[..., 0] / 8, axis=0), jax.nn.softmax(4.0 * jnp.array(favoured))
    return distillation_loss(predictions, vectors, edges, prior)


class DMD(Backbone):
    """It masks no padding, and its weights are tied to the padded lengths."""

    recipe = Recipe(batch_size=16, learning_rate=1e-4, patience=10, accumulate=10, clip=0.6, plateau=6)
    loss_reads_heads = True  # F_I is its homogeneous head.
    needs_three = True

    @property
    def _sizes(self) -> _Sizes:
        return _SIZES["mosei" if self.config.corpus == "mosei" else "mosi"]

    def extract(self, inputs: Sequence[Modality], training: bool) -> Codes:
        sizes, projected = self._sizes, []
        for m, (values, lengths) in enumerate(map(as_frames, inputs)):
            size, width = min(sizes.kernels[m], values.shape[1]), values.shape[2]
            kernel = Uniform()((width, size, sizes.width), (width * size) ** -0.5)
            values = dropout(values, sizes.text_dropout if m == TEXT else 0)
            projected.append(convolved(Frames(values, lengths), kernel))
        shared, *private = (affine(sizes.width, sizes.width, bias=False) for _ in range(4))
        return Codes(
            [Frames(shared(x.values), x.lengths) for x in projected],
            [Frames(encode(x.values), x.lengths) for encode, x in zip(private, projected, strict=True)],
            (projected, private),
        )

    def predict(self, codes: Codes, outputs: int, training: bool) -> Prediction:
        sizes, private = self._sizes, [code.values for code in codes.specific]

        def run(jobs: Iterable[Job]) -> list[Array]:
            return transformers(list(jobs), sizes.heads, sizes.embedding_dropout)

        summaries = run(
            Job(x.values, None, rate) for x, rate in zip(codes.invariant, sizes.key_dropout, strict=True)
        )
        crossed = run(Job(private[m], private[n], sizes.key_dropout[n]) for m, n in permutations(range(3), 2))
        memories = run(
            Job(jnp.concatenate(crossed[m : m + 2], -1), None, sizes.memory_dropout) for m in (0, 2, 4)
        )
        summary = jnp.concatenate(summaries, axis=-1)
        fused = jnp.concatenate([nn.sigmoid(dense(x, x.shape[-1])) for x in (*memories, summary)], axis=-1)
        return Prediction(_head(fused, fused.shape[-1], outputs).outputs, (summary, memories))

    def loss(self, forward: Forward, labels: Array, task: Task) -> dict[str, Array]:
        """L_task + 0.1·(L_rec + L_cyc + 0.1·(L_mar + L_ort)) + 0.05·(G_ho + G_he); L_task has eight heads."""
        assert forward.heads is not None
        (outputs, (summary, memories)), (homogeneous, inner) = forward.prediction, forward.heads
        shared, *own = (_head(x, x.shape[-1], outputs.shape[-1]) for x in (summary, *memories))
        heterogeneous = jnp.stack([head.outputs for head in own])
        first = _distil(homogeneous, jnp.stack(inner), 64, [0, 0, 1, 0, 1, 0])
        second = _distil(heterogeneous, jnp.stack([head.residual for head in own]), 32, [0, 0, 1, 0, 1, 1])
        graphs = first.regulariser + first.logit + second.regulariser + second.logit
        return {
            "output": mean_error(outputs, labels, task),
            "heads": mean_error(jnp.stack([shared.outputs, *homogeneous, *heterogeneous]), labels, task),
            "decoupling": 0.1 * self._decoupling(forward.codes, labels, task),
            "distillation": 0.05 * (graphs + self.config.representation_weight * second.representation),
        }

    def _decoupling(self, codes: Codes, labels: Array, task: Task) -> Array:
        width, total, vectors = self._sizes.width, jnp.zeros(()), []
        for (shared, _), (private, _), (x, _), encode in zip(*codes[:2], *codes.extra, strict=True):
            decoded = affine(2 * width, width, bias=False)(jnp.concatenate([private, shared], axis=-1))
            total += jnp.mean((decoded - x) ** 2) + jnp.mean((encode(decoded) - private) ** 2)
            total += 0.1 * orthogonality_loss(private, shared)
            vectors.append(dense(_flat(shared), width))
        each = jnp.tile(labels, len(vectors))
        gaps = jnp.abs(each[:, None] - each)
        return total + 0.1 * margin_loss(jnp.concatenate(vectors), gaps if task == "regression" else gaps > 0)

    def invariant_heads(self, outputs: int) -> nn.Module:
        return _Heads(self._sizes.width, outputs)

    specific_heads = invariant_heads
