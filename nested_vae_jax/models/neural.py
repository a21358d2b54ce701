"""What the methods that the engine trains have in common: their networks, settings and runs."""

import functools
import zlib
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from fit_jax.data.dataset import Dataset
from fit_jax.model import Epochs, Tree, Trial, Weights
from fit_jax.nn.passes import Pass
from nested_vae_jax.losses.published import reconstruction_loss
from nested_vae_jax.models.coder import Coder, PairProblem, sampler
from nested_vae_jax.models.networks import Networks
from sweep_jax import Method, Result, Run, shuffled_batches
from sweep_jax.blocks import by_blocks
from sweep_jax.config import PrecisionSetting
from sweep_jax.devices import block_scale
from sweep_jax.inference import Compiled

Losses = tuple[Array, dict[str, Array], Tree]  # the loss, its terms and the new state
SharedWidth = Annotated[int, "The width of the shared code."]

_Kind = Literal["auto", "mlp", "conv"]
_BLOCK_VALUES = 2**19
_FITTED_AFTERWARDS = {"read_out", "correction", "corrects_inputs", "input_components"}  # parts of the state


class NeuralCoder(Coder):
    """A method that the engine trains. Subclasses give the loss, and override what differs from a plain VAE.

    A batch is `{"x": 2×B×…, "group": 2×B}`. Inside a model, inputs are packed (see `Networks`).
    """

    epochs: Epochs = 20
    batch_size: Annotated[int, "The number of pairs in a batch.", "[2, 65536]"] = 64
    network: Annotated[_Kind, "The outer networks; auto is conv for images."] = "auto"
    hidden: Annotated[tuple[int, ...], "The hidden widths of mlp. conv uses the last alone."] = (256, 128)
    channels: Annotated[int, "The channels of the first convolution."] = 32
    learning_rate: Annotated[float, "Adam's learning rate.", "(0, inf)"] = 8e-4
    precision: PrecisionSetting = "float32"

    code_settings: tuple[str, ...] = ()  # the floats that change a trained model's outputs
    counts_groups = False  # whether a network's shape depends on the number of groups

    def __init__(self, name: str, config: Mapping[str, Any], problem: PairProblem) -> None:
        super().__init__(name, config, problem)
        sizes = self.network, self.hidden, self.channels
        self.networks = Networks(problem.shape, *sizes, problem.network, problem.decoder)
        self.steps = config.get("steps", self.epochs * -(-problem.pairs // self.batch_size))  # may be traced

    def key(self, traced: Iterable[str] = ()) -> Hashable:
        """Adds the recipe to the cache key, since it may depend on counts that `static_problem` omits."""
        return super().key(traced), repr(self.recipe())

    def static_problem(self) -> PairProblem:
        return replace(self.problem, pairs=0, groups=self.problem.groups if self.counts_groups else 0)

    def settings(self) -> dict[str, Any]:
        own = super().settings()
        replaced = self.problem.network and (self.problem.decoder or "decoder" not in self.modules())
        unused = ["hidden", "channels"] if replaced else [] if self.networks.convolves else ["channels"]
        return {name: value for name, value in own.items() if name not in unused}

    @property
    def width(self) -> int:
        """The width of the code that the decoder reads."""
        raise NotImplementedError

    def modules(self) -> dict[str, tuple[nn.Module, int | None]]:
        """Returns each network, with the width of its input; None stands for the data."""
        encoder, decoder = self.networks.encoder(2 * self.width), self.networks.decoder()
        return {"encoder": (encoder, None), "decoder": (decoder, self.width)}

    def initial_state(self) -> Tree:
        return {}

    def optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)

    @abstractmethod
    def loss(self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array) -> Losses:
        """Returns the losses of the packed pairs `x` (2×B×…), which share their `group` (B)."""

    def code(self, params: Tree, state: Tree, x: Array) -> Array:
        """Returns the codes of N packed inputs."""
        return self.gaussian(params, "encoder", x)[0]

    def decodings(self, params: Tree, state: Tree, x: Array) -> dict[str, Array]:
        """Decodes N packed inputs to a `reconstruction`, and perhaps to their `shared` part."""
        return {"reconstruction": self.apply(params, "decoder", self.gaussian(params, "encoder", x)[0])}

    def apply(self, params: Tree, name: str, x: Array, batch_axes: int = 1) -> Array:
        """Runs one network on an array with `batch_axes` leading axes. `params` may be a `Pass`."""
        module, flat = self.modules()[name][0], x.reshape(-1, *x.shape[batch_axes:])
        y: Any = (
            params(name, module, flat)
            if isinstance(params, Pass)
            else module.apply({"params": params[name]}, flat)
        )
        y = self.networks.masked(y) if name == "decoder" else y
        return y.reshape(*x.shape[:batch_axes], *y.shape[1:])

    def gaussian(self, params: Tree, name: str, x: Array, batch_axes: int = 1) -> tuple[Array, Array]:
        """Returns an encoder's mean and log variance."""
        mean, log_variance = jnp.split(self.apply(params, name, x, batch_axes), 2, axis=-1)
        return mean, log_variance

    def errors(self, params: Tree, z: Array, x: Array) -> Array:
        """Returns −log p(x|z) for both members of each pair, 2×B."""
        return reconstruction_loss(self.apply(params, "decoder", z, 2), x, self.problem.likelihood, 2)

    def transform(self, params: Tree, state: Tree, inputs: Array) -> Array:
        """Returns the codes of N inputs, each on its own."""
        return self.code(self._bound(params, state), state, self.networks.pack(inputs))

    def reconstruct(self, params: Tree, state: Tree, inputs: Array) -> dict[str, Array]:
        """Returns the `decodings` of N inputs, in the inputs' shape and range."""
        link = jax.nn.sigmoid if self.problem.likelihood == "bernoulli" else jnp.asarray
        outputs = self.decodings(params, state, self.networks.pack(inputs))
        return {name: self.networks.unpack(link(value)) for name, value in outputs.items()}

    def method(self, **traced: Any) -> Method:
        if traced:
            return type(self)(self.name, {**self.config, **traced}, self.problem).method()
        return self._method(stateful=False)

    def stateful_method(self) -> Method:
        """Works as `method`, but a user's networks train with their own dropout and batch statistics.

        The statistics are the state's `networks`. A batch may also have `weights`, one for each pair.
        """
        return self._method(stateful=True)

    def _method(self, stateful: bool) -> Method:
        def init(key: Array, batch: Tree) -> tuple[Tree, Tree]:
            x = self.networks.pack(batch["x"][0])
            params, statistics = {}, dict[str, Tree]()
            for name, (module, width) in self.modules().items():
                # A key by name gives the methods equal weights in the layers that they have in common.
                own_key = jax.random.fold_in(key, zlib.crc32(name.encode()))
                variables = dict(module.init(own_key, x if width is None else jnp.zeros((1, width))))
                params[name] = variables.pop("params")
                statistics |= {name: variables} if variables else {}
            return params, self.initial_state() | ({"networks": statistics} if stateful else {})

        def loss(params: Tree, state: Tree, batch: Tree, key: Array, step: Array) -> tuple[Array, Tree]:
            x = self.networks.pack(batch["x"].reshape(-1, *self.problem.shape))
            pairs, weights = x.reshape(2, -1, *x.shape[1:]), [batch["weights"]] if "weights" in batch else []
            bound = self._bound(params, state, jax.random.fold_in(key, 3))  # The losses use three parts.
            total, terms, state = self.loss(bound, state, pairs, batch["group"][0], key, step, *weights)
            return total, (terms, state | {"networks": bound.state} if stateful else state)

        return Method(init, loss, self.optimizer())

    def _bound(self, params: Tree, state: Tree, key: Array | None = None) -> Any:
        """Returns what `apply` takes: the params, with the networks' statistics if the state has those."""
        return Pass(list(self.modules()), (params, state["networks"]), key) if "networks" in state else params

    def runs(self, trial: Trial) -> list[Run]:
        return [self.run(trial.name, trial, self.batches(trial.data, trial.seed))]

    def run(self, name: str, trial: Trial, batches: Callable[[int], Any]) -> Run:
        return Run(name, trial.seed, batches, {**trial.traced, "steps": self.steps})

    def batches(self, data: Dataset, seed: int, steps: int | None = None) -> Callable[[int], Any]:
        """Returns a function from the epoch to its pairs. By default, `steps` follows from the data."""
        if data.pairs is None:
            return sampler(data).batches(self.batch_size, seed, steps=steps)
        order = shuffled_batches(np.arange(len(data.pairs)), self.batch_size, seed)
        if not (steps or data.pairs_are_found):
            return lambda epoch: data.pairs[order(epoch)].swapaxes(1, 2)
        shape = steps or self.steps // self.epochs, self.batch_size
        return lambda epoch: data.pairs[np.resize(order(epoch), shape)].swapaxes(1, 2)

    def sweep_arguments(self, trial: Trial) -> dict[str, Any]:
        data = trial.data
        arrays = {"x": data.values[0], "group": data.groups.astype(np.int32)}
        return {"data": arrays, "epochs": self.epochs, "precision": self.precision}

    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        return results[0].params, results[0].state

    def codes(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._by_blocks("transform", weights, x, rows)

    def code_source(self, weights: Weights) -> str:
        return "network"

    def decoded(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        return self._by_blocks("reconstruct", weights, x, rows)

    def _by_blocks(self, name: str, weights: Weights, x: np.ndarray, rows: np.ndarray) -> Any:
        floats = {setting for setting, value in self.settings().items() if isinstance(value, float)}
        key = self.program_key({"batch_size", *floats} - set(self.code_settings)), name
        own = weights[0], {part: weights[1][part] for part in weights[1].keys() - _FITTED_AFTERWARDS}
        function = functools.partial(Compiled(key, getattr(self, name), self.precision), *jax.device_put(own))
        size = block_scale() * int(np.clip(_BLOCK_VALUES // x[:1].size, 4, 500))
        return by_blocks(lambda block: function(x[block]), rows, size)
