"""Recurrent Attended Variation Embedding Network (Wang et al., 2019): audio and vision shift each word."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Frames
from fit_jax.nn.layers import dropout
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.networks.layers import BatchNorm, Linear, safe_norm
from mrlns_jax.networks.modalities import NAMES, resampled
from mrlns_jax.networks.recurrent import final_state
from mrlns_jax.training.recipe import Recipe

_MAX_FRAMES = 20  # of one word


def frames_by_word(x: Frames, text: Frames) -> Frames:
    """Gives each of the B·T words an equal share of its clip's frames, and padding none."""
    count, words = text.values.shape[:2]
    most = min(_MAX_FRAMES, -(-x.values.shape[1] // words))
    share = jnp.minimum(most, -(-x.lengths // jnp.maximum(text.lengths, 1)))
    stretched = resampled(x, share * text.lengths, words * most).values
    places = jnp.arange(words)[:, None] * share[:, None, None] + jnp.arange(most)
    values = jnp.take_along_axis(stretched, places.reshape(count, -1, 1), axis=1, mode="clip")
    return Frames(values.reshape(count * words, most, -1), (text.mask[..., 0] * share[:, None]).ravel())


def shifted(words: Array, shift: Array) -> Array:
    """Returns e + min(0.2·‖e‖/‖δ‖, 1)·δ."""
    return words + jnp.minimum(0.2 * safe_norm(words) / safe_norm(shift), 1)[..., None] * shift


class RAVEN(Baseline):
    """The Recurrent Attended Variation Embedding Network of Wang et al. (2019).

    LSTMs encode the audio and vision frames of each word, and their gated states shift the word's vector. An
    LSTM over the shifted words predicts.

    It is designed for frames that are grouped by word. Here each word gets an equal share of its clip's
    frames, averaged down to 20 at most.
    """

    recipe = Recipe(batch_size=20, learning_rate=1e-3, patience=8)
    needs_alignment = True

    def predict(self, inputs: Sequence[Frames], outputs: int, training: bool) -> Array:
        text, words, gated = inputs[0], inputs[0].values, []
        for name, frames in zip(NAMES[1:], inputs[1:], strict=True):
            x = frames_by_word(frames, text)
            values, real = x.values, jnp.broadcast_to(x.mask, x.values.shape)
            if name == "audio":
                values = BatchNorm(not training, name="audio_norm")(values, mask=real)
            x = Frames(Linear(150, name=f"{name}_projection")(dropout(values, 0.2)), x.lengths)
            state = final_state(f"{name}_lstm", x, 150).reshape(*words.shape[:2], -1)
            gated.append(nn.sigmoid(Linear(1, name=f"{name}_gate")(jnp.dstack([state, words]))) * state)
        words = dropout(shifted(words, Linear(words.shape[-1], name="shift")(jnp.dstack(gated))), 0.2)
        return Linear(outputs, name="head")(final_state("text_lstm", Frames(words, text.lengths), 300))
