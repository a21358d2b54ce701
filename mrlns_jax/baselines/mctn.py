"""Multimodal Cyclic Translation Network (Pham et al., 2019). It predicts from text alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mrlns_jax.backbones.base import Codes, Forward, Prediction, mean_error
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.frames import Frames, squared_error, word_aligned
from mrlns_jax.layers import Affine, affine, dense, dropout
from mrlns_jax.losses import Task
from mrlns_jax.recipe import Recipe
from mrlns_jax.recurrent import LSTM, lstm

_HIDDEN = 32


class _Encoding(NamedTuple):
    states: Frames  # E
    final: Array


def _average(scores: Array, x: Frames) -> Array:
    """Of the real frames, weighted by the softmax of B×T×1 scores."""
    return jnp.sum(jax.nn.softmax(jnp.where(x.mask, scores, -1e30), axis=1) * x.values, axis=1)


class _Encoder(NamedTuple):
    """A bidirectional LSTM whose directions are summed."""

    ahead: LSTM
    back: LSTM

    @classmethod
    def new(cls, width: int) -> "_Encoder":
        return cls(lstm(width, _HIDDEN), lstm(width, _HIDDEN))

    def __call__(self, x: Frames) -> _Encoding:
        ahead, back = self.ahead(x).hidden, self.back(x, reverse=True).hidden
        return _Encoding(Frames(ahead + back, x.lengths), ahead[:, -1] + back[:, 0])


class _Decoder(NamedTuple):
    start: Affine
    attention: Affine
    score: Affine
    cell: LSTM
    emit: Affine

    @classmethod
    def new(cls, width: int) -> "_Decoder":
        return cls(
            affine(_HIDDEN, _HIDDEN),
            affine(2 * _HIDDEN, _HIDDEN),
            affine(_HIDDEN, 1, bias=False),
            lstm(width + _HIDDEN, _HIDDEN),
            affine(2 * _HIDDEN, width),
        )

    def __call__(self, encoding: _Encoding, target: Frames) -> Array:
        """Each step reads the frame before it: at even odds the target's, or else its own."""
        states, width = encoding.states, target.values.shape[-1]
        keys = Affine(self.attention.kernel[_HIDDEN:], self.attention.bias)(states.values)
        # Frames are far wider than states, so the loop carries them as the LSTM's input weights see them.
        reads = Affine(self.cell.input.kernel[:width])
        reads_context = Affine(self.cell.input.kernel[width:], self.cell.input.bias)
        reads_own = jax.tree.map(reads.__call__, self.emit)
        taught = reads(target.values.swapaxes(0, 1))
        forced = dropout(jnp.ones((*taught.shape[:2], 1)), 0.5) > 0

        def step(carried: Any, teacher: tuple[Array, Array]) -> tuple[Any, Array]:
            state, frame = carried
            query = state[0] @ self.attention.kernel[:_HIDDEN]
            context = _average(self.score(jnp.tanh(query[:, None] + keys)), states)
            state = self.cell.step(state, frame + reads_context(context))
            features = jnp.concatenate([state[0], context], axis=-1)
            return (state, jnp.where(*teacher, reads_own(features))), features

        hidden = jnp.tanh(self.start(encoding.final))
        first = (hidden, jnp.zeros_like(hidden)), jnp.zeros_like(taught[0])
        return self.emit(jax.lax.scan(step, first, (forced, taught))[1].swapaxes(0, 1))


class MCTN(Baseline):
    recipe = Recipe(batch_size=32, learning_rate=1e-4, patience=8, clip_norm=1.0)
    needs_alignment = True

    def predict(self, codes: Codes, outputs: int, training: bool) -> Prediction:
        width = max(x.values.shape[-1] for x in codes.extra)
        inputs = [
            Frames(jnp.pad(x.values, ((0, 0), (0, 0), (0, width - x.values.shape[-1]))), x.lengths)
            for x in word_aligned(codes.extra)
        ]
        encode = _Encoder.new(width)
        first = encode(inputs[0])
        second = _Encoder.new(_HIDDEN)(first.states)
        states = Frames(lstm(_HIDDEN, _HIDDEN)(second.states).hidden, inputs[0].lengths)
        summary = _average(jnp.tanh(dense(states.values, 1)), states)
        return Prediction(dense(summary, outputs), (inputs, encode, first, second))

    def loss(self, forward: Forward, labels: Array, task: Task) -> dict[str, Array]:
        """MAE + 0.1·(the MSEs of text → vision, of that back to text, and of its encoding → audio)."""
        outputs, (inputs, encode, first, second) = forward.prediction
        text, audio, vision = jax.lax.stop_gradient(inputs)
        decode, decode_audio = (_Decoder.new(text.values.shape[-1]) for _ in range(2))
        translated = decode(first, vision)
        errors = (
            squared_error(translated, vision)
            + squared_error(decode(encode(Frames(translated, text.lengths)), text), text)
            + squared_error(decode_audio(second, audio), audio)
        )
        return {"output": mean_error(outputs, labels, task), "translation": 0.1 * errors}
