"""Self-MM (Yu et al., 2021): late fusion, trained beside unimodal tasks whose labels it generates."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames
from fit_jax.nn.layers import dropout
from mrlns_jax.backbones.base import Prediction
from mrlns_jax.baselines.base import Baseline, BatchRows
from mrlns_jax.networks.layers import Linear, LinearMLP
from mrlns_jax.networks.modalities import NAMES
from mrlns_jax.networks.recurrent import final_state
from mrlns_jax.training.recipe import Recipe

_FUSED_WIDTH = 128
_TEXT_WIDTH, _TEXT_DROPOUT = 256, 0.3  # of the encoder for stored text vectors
_UNIMODAL = ((32, 0.1), (16, 0.1), (32, 0.0))  # the width and dropout of the text, audio and vision tasks
_EPSILON = 1e-8


class Bank(NamedTuple):
    """What label generation keeps of N training rows, for the fused task and the M unimodal ones after it.

    Attributes:
        visits: How often each row has been in a batch, N.
        labels: Each task's latest labels, (1 + M)×N. A row that has not been visited has zeros.
        features: Each task's latest features, N×d.
        sums: Each task's sums of the features with a positive and with a negative label, 2×d.
        counts: The numbers of rows in those sums, (1 + M)×2.
        bound: The largest magnitude of a true label so far.
    """

    visits: Array
    labels: Array
    features: tuple[Array, ...]
    sums: tuple[Array, ...]
    counts: Array
    bound: Array

    @classmethod
    def empty(cls, rows: int, widths: Sequence[int]) -> "Bank":
        features, sums = (tuple(jnp.zeros((length, width)) for width in widths) for length in (rows, 2))
        labels, counts = jnp.zeros((len(widths), rows)), jnp.zeros((len(widths), 2), jnp.int32)
        return cls(jnp.zeros(rows, jnp.int32), labels, features, sums, counts, jnp.zeros(()))

    def targets(self, rows: Array, truth: Array) -> Array:
        """Returns each task's labels of B rows, (1 + M)×B. They start as the true ones."""
        return jnp.where(self.visits[rows] > 0, self.labels[:, rows], truth)

    def generated(self, rows: Array, truth: Array, features: Sequence[Array]) -> Array:
        """Returns the next `targets`, from the rows' B×d features in each task.

        With D_p and D_n a feature's distances to its task's positive and negative centres, and
        α = (D_n − D_p)/D_p, modality s proposes ½·y·α_s/α_m + ½·(y + α_s − α_m), where m is the fused task.
        On a row's n-th visit, its label moves 2/(n + 1) of the way there. It stays on the first visit, and
        while a centre has no rows.
        """
        relative = []
        for own, sums, counts in zip(features, self.sums, self.counts, strict=True):
            centres = sums / jnp.maximum(counts, 1)[:, None]
            positive, negative = jnp.linalg.norm(own - centres[:, None], axis=-1)
            relative.append((negative - positive) / (positive + _EPSILON))
        fused, unimodal = relative[0], jnp.stack(relative[1:])
        proposed = 0.5 * truth * unimodal / (fused + _EPSILON) + 0.5 * (truth + unimodal - fused)
        old, visit = self.targets(rows, truth)[1:], self.visits[rows] + 1
        moved = old + 2 / (visit + 1) * (jnp.clip(proposed, -self.bound, self.bound) - old)
        centred = (self.counts > 0).all(axis=1, keepdims=True)
        return jnp.vstack([truth, jnp.where((visit > 1) & centred[0] & centred[1:], moved, old)])

    def updated(self, rows: Array, truth: Array, features: Sequence[Array]) -> "Bank":
        """Generates the rows' labels, and then stores their features and moves the centres.

        A row that is in the batch twice counts once. The cost does not grow with N.
        """
        first = ~jnp.tril(rows[:, None] == rows, -1).any(axis=1)
        places = jnp.where(first, rows, len(self.visits))  # JAX drops a write beyond the end.
        labels = self.generated(rows, truth, features)
        leaving, entering = (
            first & jnp.stack([each > 0, each < 0], axis=1) for each in (self.labels[:, rows], labels)
        )
        sums = tuple(
            total + entering[task] @ new - leaving[task] @ stored[rows]
            for task, (total, new, stored) in enumerate(zip(self.sums, features, self.features, strict=True))
        )
        return Bank(
            self.visits.at[places].add(1),
            self.labels.at[:, places].set(labels),
            tuple(stored.at[places].set(new) for stored, new in zip(self.features, features, strict=True)),
            sums,
            self.counts + (entering.sum(axis=-1) - leaving.sum(axis=-1)).astype(self.counts.dtype),
            jnp.maximum(self.bound, jnp.abs(truth).max()),
        )


class _Labels(nn.Module):
    """Keeps a `Bank` as training state. It returns a batch's targets, and then updates the bank."""

    @nn.compact
    def __call__(self, rows: BatchRows, truth: Array, features: Sequence[Array]) -> Array:
        widths = [x.shape[-1] for x in features]
        state = self.variable("generated", "bank", lambda: Bank.empty(rows.total, widths)._asdict())
        bank = Bank(**jax.tree.map(jnp.asarray, dict(state.value)))
        if not self.is_initializing():
            state.value = bank.updated(rows.numbers, truth, jax.lax.stop_gradient(features))._asdict()
        return bank.targets(rows.numbers, truth)


def _task(name: str, x: Array, width: int, rate: float, outputs: int) -> tuple[Array, Array]:
    """Returns one task's features and outputs."""
    features = nn.relu(Linear(width, name=f"{name}_features")(dropout(x, rate)))
    return features, LinearMLP((width,), outputs, name=f"{name}_head")(features)


def _stored_text(x: Frames) -> Array:
    """Stands in for BERT: a convolution over three words, and each channel's maximum over the real words."""
    words = dropout(jnp.where(x.mask, x.values, 0), _TEXT_DROPOUT)
    if words.shape[1] > 1:
        padded = jnp.pad(words, ((0, 0), (1, 1), (0, 0)))
        words = jnp.dstack([padded[:, :-2], words, padded[:, 2:]])
    channels = nn.relu(Linear(_TEXT_WIDTH, name="text_convolution")(words, x.mask))
    return jnp.where(x.mask, channels, 0).max(axis=1)


class SelfMM(Baseline):
    """Self-supervised multi-task multimodal learning (Self-MM) of Yu et al. (2021).

    An MLP predicts from the concatenated encodings of text, audio and vision. In training, each modality also
    predicts a label of its own, generated from its distances to the centres of the positive and the negative
    clips. The text's encoding is the [CLS] row of a fine-tuned BERT. Stored text vectors, whose first row is
    no trained summary, pass a convolution and a maximum over time instead.

    It is for regression only. Unimodal labels are generated only if the labels have both signs, as
    standardised ones do. Training keeps 213 numbers for each row of the data.
    """

    recipe = Recipe(batch_size=16, learning_rate=1e-3, patience=8, weight_decay=0.001, accumulate=4)
    needs_rows = True
    regression_only = True

    def rate_factor(self, part: str, layer: str) -> float:
        """BERT learns at 0.00005 and the audio and vision encoders at 0.005, when the rate is 0.001."""
        if part == "text":
            return 0.05
        return 5.0 if layer.startswith(("audio_encoder", "vision_encoder")) else 1.0

    def predict(self, inputs: Sequence[Frames], outputs: int, training: bool) -> Prediction:
        encodings = [inputs[0].values[:, 0] if self.tunes_text else _stored_text(inputs[0])]
        for name, x, width in zip(NAMES[1:], inputs[1:], (16, 32), strict=True):
            state = final_state(f"{name}_encoder", x, width)
            encodings.append(Linear(width, name=f"{name}_encoder_output")(state))
        features, fused = _task("fused", jnp.hstack(encodings), _FUSED_WIDTH, 0.0, outputs)
        return Prediction(fused, (features, encodings))

    def loss_of_rows(self, prediction: Prediction, labels: Array, rows: BatchRows) -> dict[str, Array]:
        """MAE + Σ_s mean(tanh|y_s − y|·|ŷ_s − y_s|), where y_s is the generated label of modality s."""
        fused, (fused_features, encodings) = prediction
        tasks = [_task(NAMES[m], x, *_UNIMODAL[m], 1) for m, x in enumerate(encodings)]
        features, outputs = zip(*tasks, strict=True)
        targets = _Labels(name="labels")(rows, labels, [fused_features, *features])[1:]
        errors = jnp.tanh(jnp.abs(targets - labels)) * jnp.abs(jnp.stack(outputs)[..., 0] - targets)
        return {"output": jnp.abs(fused[:, 0] - labels).mean(), "unimodal": errors.mean(axis=1).sum()}
