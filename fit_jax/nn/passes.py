"""Runs Flax modules as pure functions of their weights, with dropout and batch statistics in training."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from fit_jax.nn.kernels import hashed


class _Inline(nn.Module):
    """Gives a function that creates Flax layers its own weights."""

    function: Callable[[], Any]

    @nn.compact
    def __call__(self) -> Any:
        return self.function()


class Pass:
    """Runs a model's parts on one batch, and collects their new state. With a key, it is training.

    `weights` are the params and the state, each by part. Without them it makes them. Each of the `parts` has
    its own key, so methods start from equal weights in the parts that they share.
    """

    def __init__(
        self, parts: Sequence[str], weights: tuple[Any, Any] | None, key: Array | None = None
    ) -> None:
        self.params, self.state = map(dict, weights or ({}, {}))
        self.training, self._creates = key is not None, weights is None
        self._keys = {} if key is None else dict(zip(parts, jax.random.split(key, len(parts)), strict=True))

    def __call__(self, part: str, function: Callable[..., Any], *arguments: Any) -> Any:
        module = function if isinstance(function, nn.Module) else _Inline(function)
        rngs = {"dropout": hashed(self._keys[part])} if self.training else {}
        if self._creates:
            rngs["params"] = jax.random.fold_in(rngs["dropout"], 1)
            outputs, variables = module.init_with_output(rngs, *arguments)
        else:
            known = {"params": self.params.get(part, {}), **self.state.get(part, {})}
            outputs, variables = module.apply(
                known, *arguments, rngs=rngs, mutable=[*self.state.get(part, ())]
            )
        state = dict(variables)
        if "params" in state:
            self.params[part] = state.pop("params")
        if state:
            self.state[part] = state
        return outputs


def in_mode(module: Any, x: Any, training: bool) -> Any:
    """Calls a user's module, and tells it the mode if it has a parameter named `training` or `train`."""
    flags = {"training", "train"} & set(inspect.signature(module.__call__).parameters)
    return module(x, **dict.fromkeys(flags, training))


def own_module(name: str, module: Any) -> nn.Module:
    """Returns a user's Linen or NNX module as a Linen one."""
    if "flax.nnx" in sys.modules:  # It is slow to import, and whoever uses it has done so.
        from fit_jax.nn.nnx import as_linen

        module = as_linen(module, stateful=True)
    if not isinstance(module, nn.Module):
        raise TypeError(f"{name} must be an instance of a Flax Linen or NNX module, not {module!r}.")
    return module
