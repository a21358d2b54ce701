"""The models whose code has two halves: the content that a pair shares, and each member's own style."""

import jax.numpy as jnp
from jax import Array

from nested_vae_jax.model import Model, Tree


def halves(code: Array) -> list[Array]:
    """Content and style."""
    return jnp.split(code, 2, axis=-1)


class SplitCode(Model):
    """The representation is one input's content mean. Each half is `latent` wide."""

    @property
    def width(self) -> int:
        return 2 * self.config.latent

    def code(self, params: Tree, state: Tree, x: Array) -> Array:
        return halves(super().code(params, state, x))[0]

    def decodings(self, params: Tree, state: Tree, x: Array) -> dict[str, Array]:
        content_only = self.gaussian(params, "encoder", x)[0].at[:, self.config.latent :].set(0)
        return super().decodings(params, state, x) | {"shared": self.apply(params, "decoder", content_only)}
