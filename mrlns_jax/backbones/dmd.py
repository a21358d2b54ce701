"""The DMD backbone."""

import functools
from collections.abc import Sequence
from itertools import permutations
from typing import Annotated, Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames, Modality, as_frames
from fit_jax.nn.layers import dropout
from mrlns_jax.backbones.base import Backbone, Codes, Forward, Prediction, mean_error
from mrlns_jax.backbones.dmd_losses import distilled, margin_loss, orthogonality_loss
from mrlns_jax.backbones.transformer import Job, transformers
from mrlns_jax.losses import Task
from mrlns_jax.networks.layers import Linear
from mrlns_jax.networks.modalities import NAMES, TEXT
from mrlns_jax.training.recipe import Recipe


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


def _head(name: str, x: Array, width: int, outputs: int) -> _Head:
    inner = nn.relu(Linear(width, name=f"{name}_inner")(x))
    residual = x + Linear(x.shape[-1], name=f"{name}_residual")(dropout(inner, 0.5))
    return _Head(Linear(outputs, name=f"{name}_output")(residual), inner, residual)


def _flat(x: Array) -> Array:
    return x.reshape(len(x), -1)


class _Heads(nn.Module):
    """Applies a head to each modality's flattened code."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, codes: Sequence[Modality]) -> Prediction:
        vectors = [_flat(as_frames(code).values) for code in codes]
        heads = [_head(NAMES[m], x, self.width, self.outputs) for m, x in enumerate(vectors)]
        return Prediction(jnp.stack([head.outputs for head in heads]), [head.inner for head in heads])


def convolved(x: Frames, kernel: Array) -> Frames:
    """Convolves over time with a D×k×d kernel, unpadded. A step is real if its whole window is.

    One matrix product serves all k taps, so the wide input is never copied.
    """
    count, steps, width = x.values.shape
    size = kernel.shape[1]
    taps = (x.values.reshape(-1, width) @ kernel.reshape(width, -1)).reshape(count, steps, size, -1)
    values = sum(taps[:, tap : steps - size + 1 + tap, tap] for tap in range(size))
    return Frames(values, jnp.maximum(x.lengths - size + 1, 1))


class DMD(Backbone):
    """Decoupled Multimodal Distillation (Li, Wang and Cui, 2023). Its shared code is R_I.

    It masks no padding, and its weights are tied to the padded lengths.
    """

    corpus: Annotated[
        Literal["auto", "mosi", "mosei", "sims"],
        "Chooses the sentiment metrics, the paper's table and DMD's sizes. 'auto' is any other corpus.",
    ] = "auto"
    representation_weight: Annotated[
        float, "The weight of the distillation term that DMD's release has and its paper lacks."
    ] = 1.0

    recipe = Recipe(batch_size=16, learning_rate=1e-4, patience=10, accumulate=10, clip=0.6, plateau=6)
    loss_reads_heads = True  # F_I is its homogeneous head.
    needs_three = True

    @property
    def _sizes(self) -> _Sizes:
        return _SIZES["mosei" if self.corpus == "mosei" else "mosi"]

    def extract(self, inputs: Sequence[Modality], training: bool) -> Codes:
        sizes, projected = self._sizes, []
        linear = functools.partial(Linear, sizes.width, use_bias=False)
        for m, (values, lengths) in enumerate(map(as_frames, inputs)):
            size, width = min(sizes.kernels[m], values.shape[1]), values.shape[2]
            kernel = linear(name=f"{NAMES[m]}_convolution").weights(width, size).kernel
            values = dropout(values, sizes.text_dropout if m == TEXT else 0)
            projected.append(convolved(Frames(values, lengths), kernel))
        shared, *private = (linear(name=f"{n}_encoder").weights(sizes.width) for n in ("shared", *NAMES))
        invariant = [Frames(shared(x.values), x.lengths) for x in projected]
        specific = [Frames(encode(x.values), x.lengths) for encode, x in zip(private, projected, strict=True)]
        return Codes(invariant, specific, (projected, private))

    def predict(self, codes: Codes, outputs: int, training: bool) -> Prediction:
        sizes, private = self._sizes, [code.values for code in codes.specific]
        run = functools.partial(transformers, heads=sizes.heads, embedding_dropout=sizes.embedding_dropout)
        jobs = [Job(x.values, None, sizes.key_dropout[m]) for m, x in enumerate(codes.invariant)]
        summary = jnp.concatenate(run("summaries", jobs), axis=-1)
        jobs = [Job(private[m], private[n], sizes.key_dropout[n]) for m, n in permutations(range(3), 2)]
        crossed = run("crossmodal", jobs)
        jobs = [Job(jnp.concatenate(crossed[m : m + 2], -1), None, sizes.memory_dropout) for m in (0, 2, 4)]
        vectors = dict(zip(NAMES, run("memories", jobs), strict=True)) | {"shared": summary}
        fused = jnp.hstack([nn.sigmoid(Linear(x.shape[-1], name=f"{n}_gate")(x)) for n, x in vectors.items()])
        return Prediction(_head("fused", fused, fused.shape[-1], outputs).outputs, vectors)

    def loss(self, forward: Forward, labels: Array, task: Task) -> dict[str, Array]:
        """L_task + 0.1·(L_rec + L_cyc + 0.1·(L_mar + L_ort)) + 0.05·(G_ho + G_he); L_task has eight heads."""
        assert forward.heads is not None
        (outputs, vectors), (homogeneous, inner) = forward.prediction, forward.heads
        *own, shared = (_head(name, x, x.shape[-1], outputs.shape[-1]) for name, x in vectors.items())
        heterogeneous = jnp.stack([head.outputs for head in own])
        first = distilled("homogeneous", homogeneous, inner, 64, [0, 0, 1, 0, 1, 0])
        second = distilled("heterogeneous", heterogeneous, [h.residual for h in own], 32, [0, 0, 1, 0, 1, 1])
        graphs = first.regulariser + first.logit + second.regulariser + second.logit
        return {
            "output": mean_error(outputs, labels, task),
            "heads": mean_error(jnp.stack([shared.outputs, *homogeneous, *heterogeneous]), labels, task),
            "decoupling": 0.1 * self._decoupling(forward.codes, labels, task),
            "distillation": 0.05 * (graphs + self.representation_weight * second.representation),
        }

    def _decoupling(self, codes: Codes, labels: Array, task: Task) -> Array:
        width, total, vectors = self._sizes.width, jnp.zeros(()), []
        modalities = zip(NAMES, *codes[:2], *codes.extra, strict=True)
        for name, (shared, _), (private, _), (x, _), encode in modalities:
            decoded = Linear(width, use_bias=False, name=f"{name}_decoder")(jnp.dstack([private, shared]))
            total += jnp.mean((decoded - x) ** 2) + jnp.mean((encode(decoded) - private) ** 2)
            total += 0.1 * orthogonality_loss(private, shared)
            vectors.append(Linear(width, name=f"{name}_margin")(_flat(shared)))
        each = jnp.tile(labels, len(vectors))
        gaps = jnp.abs(each[:, None] - each)
        return total + 0.1 * margin_loss(jnp.concatenate(vectors), gaps if task == "regression" else gaps > 0)

    def invariant_heads(self, outputs: int) -> nn.Module:
        return _Heads(self._sizes.width, outputs)

    specific_heads = invariant_heads
