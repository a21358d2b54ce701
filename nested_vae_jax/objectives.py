"""NestedVAE and `nested_vae_plus`, as pure functions around a user's own encoder and decoder."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import ArrayLike

from fit_jax.model import Tree, Trial, Weights
from fit_jax.nn.passes import own_module
from fit_jax.settings import check_settings, with_tuples
from nested_vae_jax.domains.correction import Correction
from nested_vae_jax.losses.published import Likelihood
from nested_vae_jax.methods import FAMILY
from nested_vae_jax.models.coder import PairProblem
from nested_vae_jax.models.nested import OUTER
from nested_vae_jax.models.read_out import traced_read_out
from nested_vae_jax.pairs.arrays import as_rows, data_of, row_labels
from nested_vae_jax.pairs.held_out import given_split
from sweep_jax import Result
from sweep_jax.config import check_value

_Loss = Callable[..., tuple[Array, tuple[dict[str, Array], Tree]]]
_OF_THE_ESTIMATOR = {"epochs", "batch_size", "network", "precision"}
_FITTED = {"read_out", "correction"}


class NestedVAEObjective(NamedTuple):
    """NestedVAE as pure functions. `Sweep` takes it wherever it takes a `Method`.

    A batch is a dictionary whose `inputs` are B pairs, of shape 2×B×…. It may also have `weights`, of shape
    2×B and averaging about 1. A pair counts by the mean of its members' weights.

    Attributes:
        init: `(key, batch) -> (params, state)`. `state` holds whatever gradients do not update.
        loss: `(params, state, batch, key, step) -> (loss, (terms, state))`, with `step` counted from 0.
        optimizer: The Optax transformation that the estimator uses.
        encode: `(params, state, inputs) -> codes`, for N single inputs.
        export: `(params, state) -> (params, state)`, without the decoders, which `encode` does not read.
        validate: None, since the schedules need training to run to its end.
    """

    init: Callable[[Array, Tree], Weights]
    loss: _Loss
    optimizer: optax.GradientTransformation
    encode: Callable[[Tree, Tree, Any], Array]
    export: Callable[[Tree, Tree], Weights]
    validate: None = None


class NestedVAEPlusObjective(NamedTuple):
    """`nested_vae_plus` as the functions of a `NestedVAEObjective`, and two more for after training.

    Those two use NumPy, so they cannot be jitted. They take inputs as the estimator's networks see them:
    images in [0, 1] or as bytes, and vectors with standardised columns.

    Attributes:
        init: As for `NestedVAEObjective`.
        loss: Likewise.
        optimizer: Likewise.
        encode: Likewise. It keeps the directions on which the training pairs agreed, and then applies the
            read-out if the state has one.
        export: Likewise.
        fit_read_out: `(params, state, inputs, held_out, *, groups=None, domains=None, pairs=None, seed=0)
            -> state`. `held_out` has the numbers of the rows of `inputs` that training left out, such as a
            tenth. Their pairs set each coordinate's scale, and decide whether a linear code joins the
            network's and whether the domains' offsets are subtracted. Give the `groups`, the `domains` or
            both as integers, with the group −1 for an unlabelled row, or else P×2 `pairs` of row numbers.
        correct: `(state, inputs, domains=None) -> inputs`, to be called before `encode`. It subtracts each
            row's domain's offsets if `fit_read_out` chose that, and otherwise changes nothing. A domain that
            is not given, or is new, is inferred as one of the known ones.
        validate: None.
    """

    init: Callable[[Array, Tree], Weights]
    loss: _Loss
    optimizer: optax.GradientTransformation
    encode: Callable[[Tree, Tree, Any], Array]
    export: Callable[[Tree, Tree], Weights]
    fit_read_out: Callable[..., Tree]
    correct: Callable[..., Any]
    validate: None = None


def _coders(
    method: str,
    encoder: Any,
    decoder: Any,
    steps: Any,
    likelihood: Likelihood | None,
    settings: dict[str, Any],
) -> Callable[[tuple[int, ...]], Any]:
    """Returns a function from the shape of one input to the model that the estimator would train."""
    networks, settings = (
        (own_module("encoder", encoder), own_module("decoder", decoder)),
        with_tuples(settings),
    )
    if not isinstance(steps, Array):
        check_value("steps", steps, int, "[1, inf)")
    if likelihood is not None:
        check_value("likelihood", likelihood, Likelihood)

    def coder(shape: tuple[int, ...]) -> Any:
        if not shape:
            raise ValueError("Each input must be a vector or an image, and a batch must be 2×B of them.")
        problem = PairProblem(
            shape, likelihood or ("bernoulli" if shape[1:] else "gaussian"), 1, 0, *networks
        )
        return FAMILY.create(method, settings | {"network": "mlp", "steps": steps}, problem)

    of_images = coder((1, 1))  # Images have every setting that vectors have.
    check_settings(
        settings, [type(of_images), *OUTER.values()], of_images.settings().keys() - _OF_THE_ESTIMATOR
    )
    return coder


def _objective(coder: Callable[[tuple[int, ...]], Any]) -> NestedVAEObjective:
    def converted(batch: Tree) -> tuple[Any, Tree]:
        """Returns the estimator's `Method` for inputs of the batch's shape, and the batch as it takes it."""
        if not isinstance(batch, Mapping) or not {"inputs"} <= batch.keys() <= {"inputs", "weights"}:
            raise ValueError("A batch must be a dictionary of inputs, and perhaps weights.")
        x = jnp.asarray(batch["inputs"])
        if x.ndim < 3 or len(x) != 2:
            raise ValueError(f"inputs must be pairs, of shape 2×B×…, not {x.shape}.")
        own = {"x": x, "group": jnp.zeros(x.shape[:2], jnp.int32)}
        if (weights := batch.get("weights")) is not None:
            if jnp.shape(weights) != x.shape[:2]:
                raise ValueError(f"weights must have shape {x.shape[:2]}, not {jnp.shape(weights)}.")
            own["weights"] = jnp.mean(weights, axis=0)
        return coder(x.shape[2:]).stateful_method(), own

    def init(key: Array, batch: Tree) -> Weights:
        method, own = converted(batch)
        return method.init(key, own)

    def loss(params: Tree, state: Tree, batch: Tree, key: Array, step: Array) -> Any:
        method, own = converted(batch)
        return method.loss(params, state, own, key, step)

    def encode(params: Tree, state: Tree, inputs: Any) -> Array:
        model = coder((x := jnp.asarray(inputs)).shape[1:])
        codes = model.transform(params, state, x)
        return (
            traced_read_out(state["read_out"], codes, model.networks.pack(x))
            if "read_out" in state
            else codes
        )

    def export(params: Tree, state: Tree) -> Weights:
        def encoders(parts: Tree) -> Tree:
            return {name: part for name, part in parts.items() if name.endswith("encoder")}

        return encoders(params), state | {"networks": encoders(state["networks"])}

    return NestedVAEObjective(init, loss, coder((1,)).optimizer(), encode, export)


def nested_vae_objective(
    encoder: Any, decoder: Any, *, steps: Any, likelihood: Likelihood | None = None, **settings: Any
) -> NestedVAEObjective:
    """Makes the published NestedVAE from an encoder and a decoder of your own.

    It adds a layer from the encoder's features to the outer posterior, and the nested VAE. Training minimises
    `nested_vae_loss` by Adam, with `beta_schedule`. The code is the nested posterior's mean.

    Args:
        encoder: A Flax Linen or NNX module from a batch of inputs to features. Bytes arrive divided by 255,
            and H×W images as H×W×1.
        decoder: A module from B×`outer_latent` codes (10 by default) to B outputs of an input's size.
        steps: The number of training steps, which the schedules follow.
        likelihood: `bernoulli`, for inputs in [0, 1] and a decoder of logits, or `gaussian`. The default is
            the first for inputs with several axes, and the second for vectors.
        **settings: Any of the estimator's settings for the nested VAE, the terms and the optimiser, such as
            `shared_latent`, `beta` and `learning_rate`. A float may be traced.

    Returns:
        The pure functions.

    Examples:
        >>> import flax.linen as nn
        >>> import jax
        >>> from nested_vae_jax import nested_vae_objective
        >>> objective = nested_vae_objective(nn.Dense(32), nn.Dense(5), steps=100)
        >>> x = jax.numpy.ones((2, 4, 5))
        >>> weights = jax.eval_shape(objective.init, jax.random.key(0), {"inputs": x})
        >>> jax.eval_shape(objective.encode, *weights, x[0]).shape
        (4, 8)
    """
    return _objective(_coders("nested_vae", encoder, decoder, steps, likelihood, settings))


def nested_vae_plus_objective(
    encoder: Any, decoder: Any, *, steps: Any, likelihood: Likelihood | None = None, **settings: Any
) -> NestedVAEPlusObjective:
    """Makes `nested_vae_plus` from an encoder and a decoder of your own, with all of the estimator's recipe.

    Training minimises `nested_vae_plus_loss` by AdamW with a cosine decay. The encoder reads scaled inputs
    with dropout. Inputs with several axes count as images and are also shifted, unless `image_shift` is 0.

    Args:
        encoder: A Flax Linen or NNX module from a batch of inputs to features. H×W images arrive as H×W×1.
        decoder: A module from B×`plus_latent` codes (16 by default) to B outputs of an input's size.
        steps: The number of training steps, which the schedules follow.
        likelihood: `bernoulli`, for inputs in [0, 1] and a decoder of logits, or `gaussian`. The default is
            the first for inputs with several axes, and the second for vectors.
        **settings: Any of the estimator's settings for the nested VAE, the terms, the read-out and the
            optimiser, such as `plus_dropout`, `strength` and `learning_rate`. A float may be traced in
            training.

    Returns:
        The functions.

    Examples:
        >>> import flax.linen as nn
        >>> import jax
        >>> from nested_vae_jax import nested_vae_plus_objective
        >>> objective = nested_vae_plus_objective(nn.Dense(32), nn.Dense(5), steps=100)
        >>> weights = jax.eval_shape(objective.init, jax.random.key(0), {"inputs": jax.numpy.ones((2, 4, 5))})
        >>> sorted(objective.export(*weights)[0])
        ['encoder', 'nested_encoder']
    """
    coder = _coders("nested_vae_plus", encoder, decoder, steps, likelihood, settings)

    def fit_read_out(
        params: Tree,
        state: Tree,
        inputs: ArrayLike,
        held_out: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        domains: ArrayLike | None = None,
        pairs: ArrayLike | None = None,
        seed: int = 0,
    ) -> Tree:
        data, state = data_of(inputs, groups, domains, pairs), {k: state[k] for k in state.keys() - _FITTED}
        model = coder(data.values[0].shape[1:])
        trial = Trial(model.name, seed, model, data, prepared=given_split(data, held_out, seed))
        fitted = model.fit(trial, [Result(params, state, {}, 0, None)])[1]
        if "corrects_inputs" in fitted:
            offsets = fitted["correction"]
            state["correction"] = offsets | {"numbers": np.unique(np.asarray(domains))[offsets["numbers"]]}
        return state | {"read_out": fitted["read_out"]}

    return NestedVAEPlusObjective(*_objective(coder)[:-1], fit_read_out, _corrected)


def _corrected(state: Tree, inputs: ArrayLike, domains: ArrayLike | None = None) -> Any:
    if "correction" not in state:
        return inputs
    x, correction = as_rows(inputs), Correction.restored(jax.device_get(state["correction"]))
    known = None if domains is None else row_labels("domains", domains, len(x))
    return x - correction.effects(x, np.arange(len(x)), known)
