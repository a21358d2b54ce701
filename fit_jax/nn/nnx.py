"""Lets a Flax NNX module stand where a Linen one is expected."""

import inspect
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
from flax import nnx
from jax import Array


class _Snapshot:
    """A copy of an NNX module, which equals only itself, so that no compiled program has older weights."""

    def __init__(self, module: nnx.Module) -> None:
        self.module = nnx.clone(module)


class _Bridge(nn.Module):
    """Trains a copy of the module from its own weights. It updates batch statistics only if `stateful`."""

    source: _Snapshot
    stateful: bool

    @nn.compact
    def __call__(self, x: Any, training: bool = False) -> Any:
        parts: Any = nnx.split(self.source.module, nnx.Param, nnx.BatchStat, nnx.RngKey, ...)
        graph, params, statistics, keys, rest = parts

        def name(path: tuple[Any, ...]) -> str:
            return ".".join(map(str, path))

        def kept(path: tuple[Any, ...], first: Array) -> Any:
            return self.variable("batch_stats", name(path), lambda: first)

        def with_values(state: Any, function: Any) -> Any:
            return nnx.map_state(lambda path, own: own.replace(function(path, own[...])), state)

        params = with_values(params, lambda path, first: self.param(name(path), lambda _: first))
        held = {path: kept(path, own[...]) for path, own in nnx.to_flat_state(statistics) if self.stateful}
        if held:
            statistics = with_values(statistics, lambda path, _: held[path].value)
        if training:
            keys = with_values(keys, lambda *_: self.make_rng("dropout"))
        module = nnx.merge(graph, *jax.tree.map(lambda leaf: leaf, (params, statistics, keys, rest)))
        module.train() if training else module.eval()
        flags = {"training", "train"} & set(inspect.signature(module.__call__).parameters)
        outputs = module(x, **dict.fromkeys(flags, training))
        if training and not self.is_initializing():
            for path, own in nnx.to_flat_state(nnx.state(module, nnx.BatchStat)) if held else ():
                held[path].value = own[...]
        return outputs


def as_linen(network: Any, stateful: bool) -> Any:
    """Wraps an NNX module, or those in a dictionary. Anything else is returned as it is."""
    if isinstance(network, nnx.Module):
        return _Bridge(_Snapshot(network), stateful)
    if isinstance(network, Mapping):
        return {name: as_linen(each, stateful) for name, each in network.items()}
    return network
