"""The augmentation, scaling and optimiser that `nested_vae_plus` and `contrastive` share."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from fit_jax.nn.functions import cosine_decay, drop, moving_average
from nested_vae_jax.models.neural import NeuralCoder, Tree

_PEAK = 2.5  # times the learning rate, since the schedule spends half of its time near zero
_SIDE_PER_SHIFT = 12
_LARGE_GROUP = 1000  # rows. Larger groups are hard to memorise, and there shifts only slow the learning.


def drop_inputs(key: Array, x: Array, rate: ArrayLike) -> Array:
    """Applies dropout to pairs (2×B×…) around the batch's mean, keeping each input's expected value."""
    centre = x.mean(axis=(0, 1))
    return centre + drop(x - centre, rate, key, coarse=True)


def shift_images(key: Array, images: Array, most: int) -> Array:
    """Shifts each of N images by up to `most` pixels along both axes, and repeats its edge pixels."""
    channels = images.ndim - 3
    padded = jnp.pad(images, [(0, 0), (most, most), (most, most)] + [(0, 0)] * channels, "edge")
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * most + 1)
    return jax.vmap(lambda x, at: jax.lax.dynamic_slice(x, (*at, *[0] * channels), images.shape[1:]))(
        padded, corners
    )


class Denoising(NeuralCoder):
    """A method whose encoder trains on standardised inputs with dropout and, for images, random shifts.

    All features of an input share one running mean and one standard deviation. The optimiser is AdamW, with a
    cosine decay of the learning rate.
    """

    image_shift: Annotated[
        int | None,
        "Training moves images by up to this many pixels. 'auto': a twelfth of a side, or 0 in large groups.",
        "[0, 64]",
    ] = None

    def settings(self) -> dict[str, Any]:
        idle = () if len(self.problem.shape) > 1 else ("image_shift",)
        return {name: value for name, value in super().settings().items() if name not in idle}

    @property
    def shift(self) -> int:
        """The most pixels by which training moves an image."""
        if self.image_shift is not None:
            return self.image_shift
        scarce = self.problem.pairs <= _LARGE_GROUP * self.problem.groups
        return min(self.problem.shape[:2]) // _SIDE_PER_SHIFT if scarce else 0

    def recipe(self) -> dict[str, Any]:
        return self.config.get("recipe", {"shift": self.shift} if len(self.problem.shape) > 1 else {})

    def initial_state(self) -> Tree:
        return {"centre": jnp.float32(0), "spread": jnp.float32(1)}

    def adamw(self, weight_decay: float) -> optax.GradientTransformation:
        rate = cosine_decay(_PEAK * self.learning_rate, self.steps)
        return optax.adamw(rate, weight_decay=weight_decay)

    def standardised(self, state: Tree, x: Array) -> Array:
        return (x - state["centre"]) / state["spread"]

    def noisy(self, state: Tree, x: Array, key: Array, step: Array, rate: ArrayLike) -> tuple[Array, Tree]:
        """Returns the packed pairs as the encoder reads them in training, and the new state."""
        if len(self.problem.shape) == 1:
            # Cancelling a domain can take every column of a table, so its dropout fades out by half time.
            rate = rate * jnp.maximum(1 - 2 * step / self.steps, 0)
        elif most := self.shift:
            images = self.networks.unpack(x.reshape(-1, *x.shape[2:]))
            x = self.networks.pack(shift_images(jax.random.fold_in(key, 1), images, most)).reshape(x.shape)
        batch = {"centre": x.mean(), "spread": jnp.sqrt(x.var(axis=(0, 1)).mean()) + 1e-6}
        state = state | moving_average({name: state[name] for name in batch}, batch, step)
        return self.standardised(state, drop_inputs(key, x, rate)), state
