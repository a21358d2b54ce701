"""Recurrent Attended Variation Embedding Network (Wang et al., 2019), in its paper's form."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from mrlns_jax.backbones.base import Codes
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.frames import Frames, resampled
from mrlns_jax.layers import batch_norm, dense, dropout, safe_norm
from mrlns_jax.recipe import Recipe
from mrlns_jax.recurrent import final_state

_MOST_FRAMES = 20  # of one word


def frames_by_word(x: Frames, text: Frames) -> Frames:
    """A sequence for each of the B·T words: an equal share of its clip's frames, and none for padding."""
    count, words = text.values.shape[:2]
    most = min(_MOST_FRAMES, -(-x.values.shape[1] // words))
    share = jnp.minimum(most, -(-x.lengths // jnp.maximum(text.lengths, 1)))
    stretched = resampled(x, share * text.lengths, words * most).values
    places = jnp.arange(words)[:, None] * share[:, None, None] + jnp.arange(most)
    values = jnp.take_along_axis(stretched, places.reshape(count, -1, 1), axis=1, mode="clip")
    return Frames(values.reshape(count * words, most, -1), (text.mask[..., 0] * share[:, None]).ravel())


def shifted(words: Array, shift: Array) -> Array:
    """e + min(0.2·‖e‖/‖δ‖, 1)·δ."""
    return words + jnp.minimum(0.2 * safe_norm(words) / safe_norm(shift), 1)[..., None] * shift


class RAVEN(Baseline):
    recipe = Recipe(batch_size=20, learning_rate=1e-3, patience=8)
    needs_alignment = True

    def predict(self, codes: Codes, outputs: int, training: bool) -> Array:
        text, audio, vision = codes.extra
        audio, vision = frames_by_word(audio, text), frames_by_word(vision, text)
        words, gated = text.values, []
        for values, lengths in (
            Frames(batch_norm(audio.values, training, audio.mask), audio.lengths),
            vision,
        ):
            state = final_state(Frames(dense(dropout(values, 0.2), 150), lengths), 150)
            state = state.reshape(*words.shape[:2], -1)
            gated.append(nn.sigmoid(dense(jnp.concatenate([state, words], axis=-1), 1)) * state)
        words = shifted(words, dense(jnp.concatenate(gated, axis=-1), words.shape[-1]))
        return dense(final_state(Frames(dropout(words, 0.2), text.lengths), 300), outputs)
