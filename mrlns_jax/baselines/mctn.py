"""Multimodal Cyclic Translation Network (Pham et al., 2019). It predicts from text alone."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames
from fit_jax.nn.attention import Affine
from fit_jax.nn.layers import dropout
from mrlns_jax.backbones.base import Prediction, mean_error
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.losses import Task
from mrlns_jax.networks.layers import Linear
from mrlns_jax.networks.modalities import squared_error, word_aligned
from mrlns_jax.networks.recurrent import bidirectional, lstm
from mrlns_jax.training.recipe import Recipe

_HIDDEN = 32


class _Encoding(NamedTuple):
    states: Frames  # E
    final: Array


def _average(scores: Array, x: Frames) -> Array:
    """Averages the real frames, weighted by the softmax of B×T×1 scores."""
    return jnp.sum(jax.nn.softmax(jnp.where(x.mask, scores, -1e30), axis=1) * x.values, axis=1)


def _encoded(encoder: Callable[[Frames], tuple[Array, Array]], x: Frames) -> _Encoding:
    """Sums the two directions of a bidirectional LSTM."""
    forward, backward = encoder(x)
    return _Encoding(Frames(forward + backward, x.lengths), forward[:, -1] + backward[:, 0])


class _Decoder(nn.Module):
    """An LSTM with attention. Each step reads the frame before it: at even odds the target's, or its own."""

    @nn.compact
    def __call__(self, encoding: _Encoding, target: Frames) -> Array:
        states, width = encoding.states, target.values.shape[-1]
        attention = Linear(_HIDDEN, name="attention").weights(2 * _HIDDEN)
        score = Linear(1, use_bias=False, name="score").weights(_HIDDEN)
        cell, emit = lstm("lstm", width + _HIDDEN, _HIDDEN), Linear(width, name="frames").weights(2 * _HIDDEN)
        keys = Affine(attention.kernel[_HIDDEN:], attention.bias)(states.values)
        # Frames are far wider than states, so the loop carries them as the LSTM's input weights see them.
        reads = Affine(cell.input.kernel[:width])
        reads_context = Affine(cell.input.kernel[width:], cell.input.bias)
        reads_own = jax.tree.map(reads.__call__, emit)
        taught = reads(target.values.swapaxes(0, 1))
        forced = dropout(jnp.ones((*taught.shape[:2], 1)), 0.5) > 0

        def step(carried: Any, teacher: tuple[Array, Array]) -> tuple[Any, Array]:
            state, frame = carried
            query = state[0] @ attention.kernel[:_HIDDEN]
            context = _average(score(jnp.tanh(query[:, None] + keys)), states)
            state = cell.step(state, frame + reads_context(context))
            features = jnp.concatenate([state[0], context], axis=-1)
            return (state, jnp.where(*teacher, reads_own(features))), features

        hidden = jnp.tanh(Linear(_HIDDEN, name="start")(encoding.final))
        first = (hidden, jnp.zeros_like(hidden)), jnp.zeros_like(taught[0])
        return emit(jax.lax.scan(step, first, (forced, taught))[1].swapaxes(0, 1))


class MCTN(Baseline):
    """The Multimodal Cyclic Translation Network of Pham et al. (2019).

    In training, sequence-to-sequence models translate text to vision and back, and the text's encoding to
    audio. An LSTM with attention predicts from the second encoder's states.

    A prediction depends on the text alone. Training is designed for word-aligned data, and other audio and
    vision are resampled to one frame for each word.
    """

    recipe = Recipe(batch_size=32, learning_rate=1e-4, patience=8, clip_norm=1.0)
    needs_alignment = True

    def predict(self, inputs: Sequence[Frames], outputs: int, training: bool) -> Prediction:
        width = max(x.values.shape[-1] for x in inputs)
        inputs = [
            Frames(jnp.pad(x.values, ((0, 0), (0, 0), (0, width - x.values.shape[-1]))), x.lengths)
            for x in word_aligned(inputs)
        ]
        encoder = bidirectional("first_encoder", width, _HIDDEN)
        first = _encoded(encoder, inputs[0])
        second = _encoded(bidirectional("second_encoder", _HIDDEN, _HIDDEN), first.states)
        states = Frames(lstm("summary_lstm", _HIDDEN, _HIDDEN)(second.states).hidden, inputs[0].lengths)
        summary = _average(jnp.tanh(Linear(1, name="summary_score")(states.values)), states)
        return Prediction(Linear(outputs, name="head")(summary), (inputs, encoder, first, second))

    def loss(self, prediction: Prediction, labels: Array, task: Task) -> dict[str, Array]:
        """MAE + 0.1·(the MSEs of text → vision, of that back to text, and of its encoding → audio)."""
        outputs, (inputs, encoder, first, second) = prediction
        text, audio, vision = jax.lax.stop_gradient(inputs)
        decode, decode_audio = _Decoder(name="first_decoder"), _Decoder(name="second_decoder")
        translated = decode(first, vision)
        errors = squared_error(translated, vision)
        errors += squared_error(decode(_encoded(encoder, Frames(translated, text.lengths)), text), text)
        errors += squared_error(decode_audio(second, audio), audio)
        return {"output": mean_error(outputs, labels, task), "translation": 0.1 * errors}
