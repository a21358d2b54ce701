"""The VAEs that treat a pair as two unrelated inputs, and differ only in their regulariser."""

from abc import abstractmethod

import jax
from jax import Array

from nested_vae_jax.losses import gaussian_kl, sample
from nested_vae_jax.model import Model, Terms, Tree


class Unpaired(Model):
    """L = ⟨R⟩ + regulariser. The representation is the posterior's mean."""

    @abstractmethod
    def regulariser(self, key: Array, step: Array, mean: Array, log_variance: Array, z: Array) -> Array:
        """The loss at R = 0, from N×d arrays."""

    def loss(
        self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array
    ) -> tuple[Array, Terms, Tree]:
        keys = jax.random.split(key, 3)
        mean, log_variance = self.gaussian(params, "encoder", x, 2)
        z = sample(keys[0], mean, log_variance)
        flat = (array.reshape(-1, self.width) for array in (mean, log_variance, z))
        terms = {
            "reconstruction": self.errors(params, z, x).mean(),
            "regulariser": self.regulariser(keys[2], step, *flat),
            "kl": gaussian_kl(mean, log_variance).mean(),
        }
        return terms["reconstruction"] + terms["regulariser"], terms, state
