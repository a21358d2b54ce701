"""The training aids that `nested_vae_plus` and its control, `contrastive`, both get."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.model import Model, Tree

_MEMORY = 100  # steps
_PEAK = 2.5  # times the learning rate, since the schedule spends half of its time near zero


def drop_inputs(key: Array, x: Array, rate: ArrayLike) -> Array:
    """Dropout of pairs (2×B×…) towards the batch's mean. It leaves each input's expected value as it is."""
    # One byte decides each value, which takes a quarter of the random words that `bernoulli` would.
    words = jax.random.bits(key, (-(-x.size // 4),), jnp.uint32)
    draws = jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[: x.size].reshape(x.shape)
    dropped, centre = jnp.floor(256 * jnp.float32(rate)), x.mean(axis=(0, 1))
    return centre + (x - centre) * (draws >= dropped) * (256 / (256 - dropped))


def follow(average: Tree, value: Tree, step: Array) -> Tree:
    """A running average over about the last hundred steps. No gradient passes through it."""
    return optax.incremental_update(jax.lax.stop_gradient(value), average, 1 / jnp.minimum(step + 1, _MEMORY))


class Denoising(Model):
    """The encoder reads inputs with values dropped, on a standard scale. AdamW's rate falls along a cosine.

    The scale is one running mean and one deviation for all of an input's values.
    """

    def initial_state(self) -> Tree:
        return {"centre": jnp.float32(0), "spread": jnp.float32(1)}

    def adamw(self, weight_decay: float) -> optax.GradientTransformation:
        rate = optax.cosine_decay_schedule(_PEAK * self.config.learning_rate, self.problem.steps)
        return optax.adamw(rate, weight_decay=weight_decay)

    def standardised(self, state: Tree, x: Array) -> Array:
        return (x - state["centre"]) / state["spread"]

    def corrupted(
        self, state: Tree, x: Array, key: Array, step: Array, rate: ArrayLike
    ) -> tuple[Array, Tree]:
        """What the encoder reads of packed pairs in training, and the new state."""
        if len(self.problem.shape) == 1:
            # Cancelling a domain can take every column of a table, so its dropout fades out by half time.
            rate = rate * jnp.maximum(1 - 2 * step / self.problem.steps, 0)
        batch = {"centre": x.mean(), "spread": jnp.sqrt(x.var(axis=(0, 1)).mean()) + 1e-6}
        state = state | follow({name: state[name] for name in batch}, batch, step)
        return self.standardised(state, drop_inputs(key, x, rate)), state
