"""What every method has in common: its networks, their initialisation, and what a trained one offers."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from nested_vae_jax.config import Config
from nested_vae_jax.losses import Likelihood, reconstruction_loss
from nested_vae_jax.networks import Networks
from sweep_jax import Method

Tree = Any
Terms = dict[str, Array]


@dataclass(frozen=True)
class Problem:
    """What a model must know of its data: one input's shape, and the counts of groups and of all steps.

    `encoder` and `decoder` are a user's own modules, in place of ours.
    """

    shape: tuple[int, ...]
    likelihood: Likelihood
    groups: int
    steps: int
    encoder: nn.Module | None = None
    decoder: nn.Module | None = None


class Model(ABC):
    """A method. Subclasses give the loss, and override what differs from a plain VAE.

    A batch is `{"x": 2×B×…, "group": 2×B}`. Inside a model, inputs are packed (see `Networks`).
    """

    def __init__(self, config: Config, problem: Problem) -> None:
        self.config = config
        self.problem = problem
        self.networks = Networks(config, problem.shape, problem.encoder, problem.decoder)

    @property
    def width(self) -> int:
        """The width of the code that the decoder reads."""
        return self.config.latent

    def modules(self) -> dict[str, tuple[nn.Module, int | None]]:
        """Each network, with the width of its input; None stands for the data."""
        return {
            "encoder": (self.networks.encoder(2 * self.width), None),
            "decoder": (self.networks.decoder(), self.width),
        }

    def initial_state(self) -> Tree:
        return {}

    def optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.config.learning_rate)

    @abstractmethod
    def loss(
        self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array
    ) -> tuple[Array, Terms, Tree]:
        """The loss, its terms and the new state, for packed pairs `x` (2×B×…) and their `group` (B)."""

    def code(self, params: Tree, state: Tree, x: Array) -> Array:
        """The representation of N packed inputs."""
        return self.gaussian(params, "encoder", x)[0]

    def decodings(self, params: Tree, state: Tree, x: Array) -> dict[str, Array]:
        """The decoder's outputs for N packed inputs: a `reconstruction`, and perhaps the `shared` part."""
        return {"reconstruction": self.apply(params, "decoder", self.gaussian(params, "encoder", x)[0])}

    def apply(self, params: Tree, name: str, x: Array, batch_axes: int = 1) -> Array:
        """Runs one network on an array with `batch_axes` leading axes."""
        y: Any = self.modules()[name][0].apply({"params": params[name]}, x.reshape(-1, *x.shape[batch_axes:]))
        return y.reshape(*x.shape[:batch_axes], *y.shape[1:])

    def gaussian(self, params: Tree, name: str, x: Array, batch_axes: int = 1) -> tuple[Array, Array]:
        """An encoder's mean and log variance."""
        mean, log_variance = jnp.split(self.apply(params, name, x, batch_axes), 2, axis=-1)
        return mean, log_variance

    def errors(self, params: Tree, z: Array, x: Array) -> Array:
        """−log p(x|z) for both members of each pair, 2×B."""
        return reconstruction_loss(self.apply(params, "decoder", z, 2), x, self.problem.likelihood, 2)

    def transform(self, params: Tree, state: Tree, inputs: Array) -> Array:
        """The representation of N inputs, each on its own."""
        return self.code(params, state, self.networks.pack(inputs))

    def reconstruct(self, params: Tree, state: Tree, inputs: Array) -> dict[str, Array]:
        """`decodings` of N inputs, in the inputs' shape and range."""
        link = jax.nn.sigmoid if self.problem.likelihood == "bernoulli" else jnp.asarray
        outputs = self.decodings(params, state, self.networks.pack(inputs))
        return {name: self.networks.unpack(link(value)) for name, value in outputs.items()}

    def method(self) -> Method:
        """The model as `sweep_jax` trains it."""

        def init(key: Array, batch: Tree) -> tuple[Tree, Tree]:
            x = self.networks.pack(batch["x"][0])
            params = {
                # A key by name gives the methods equal weights in the layers that they have in common.
                name: module.init(
                    jax.random.fold_in(key, zlib.crc32(name.encode())),
                    x if width is None else jnp.zeros((1, width)),
                )["params"]
                for name, (module, width) in self.modules().items()
            }
            return params, self.initial_state()

        def loss(params: Tree, state: Tree, batch: Tree, key: Array, step: Array) -> tuple[Array, Tree]:
            x = self.networks.pack(batch["x"].reshape(-1, *self.problem.shape))
            pairs = x.reshape(2, -1, *x.shape[1:])
            total, terms, state = self.loss(params, state, pairs, batch["group"][0], key, step)
            return total, (terms, state)

        return Method(init, loss, self.optimizer())
