"""The bases of the VAE baselines: those that ignore the pairs, and those whose code has two halves."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
from jax import Array

from nested_vae_jax.losses.published import gaussian_kl, gaussian_sample
from nested_vae_jax.models.coder import Width
from nested_vae_jax.models.neural import Losses, NeuralCoder, Tree


class PlainVAE(NeuralCoder):
    """A baseline with one encoder and one decoder."""

    latent: Width = 10

    @property
    def width(self) -> int:
        return self.latent


class Unpaired(PlainVAE):
    """A VAE that ignores the pairs, with the loss ⟨R⟩ + regulariser. Its code is the posterior's mean."""

    @abstractmethod
    def regulariser(self, key: Array, step: Array, mean: Array, log_variance: Array, z: Array) -> Array:
        """Returns the loss without its reconstruction error, given N×d arrays."""

    def loss(self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array) -> Losses:
        keys = jax.random.split(key, 3)
        mean, log_variance = self.gaussian(params, "encoder", x, 2)
        z = gaussian_sample(keys[0], mean, log_variance)
        flat = (array.reshape(-1, self.width) for array in (mean, log_variance, z))
        terms = {
            "reconstruction": self.errors(params, z, x).mean(),
            "regulariser": self.regulariser(keys[2], step, *flat),
            "kl": gaussian_kl(mean, log_variance).mean(),
        }
        return terms["reconstruction"] + terms["regulariser"], terms, state


def halves(code: Array) -> list[Array]:
    """Splits a code into the content that a pair shares, and each member's own style."""
    return jnp.split(code, 2, axis=-1)


class SplitCode(PlainVAE):
    """A VAE whose latent vector has a content half and a style half. Its code is the content's mean."""

    @property
    def width(self) -> int:
        return 2 * self.latent

    def code(self, params: Tree, state: Tree, x: Array) -> Array:
        return halves(super().code(params, state, x))[0]

    def decodings(self, params: Tree, state: Tree, x: Array) -> dict[str, Array]:
        content_only = self.gaussian(params, "encoder", x)[0].at[:, self.latent :].set(0)
        return super().decodings(params, state, x) | {"shared": self.apply(params, "decoder", content_only)}
