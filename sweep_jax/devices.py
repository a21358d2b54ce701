"""Spreads runs over the local devices, in groups that fit."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sweep_jax.runs import Tree

# On a CPU the limit is the cache, not the memory: wider groups than this run slower.
_CPU_BYTES = 64 * 2**20
# A CPU's devices would each copy the data, into the memory that holds it already.
_CPU_DATA_BYTES = 2**30


def data_budget() -> int:
    """The most bytes of data that stay on each device."""
    memory = jax.local_devices()[0].memory_stats()
    return memory["bytes_limit"] // 4 if memory else _CPU_DATA_BYTES


def traced_bytes(jaxpr: Jaxpr) -> int:
    """The size of every value that a computation makes: an upper bound on the memory that it needs."""
    total = 0
    for equation in jaxpr.eqns:
        inner = list(jaxprs_in_params(equation.params))
        values: list[Any] = [] if inner else [variable.aval for variable in equation.outvars]
        total += sum(map(traced_bytes, inner)) + sum(v.size * v.dtype.itemsize for v in values)
    return total


def group_size(runs: int, bytes_per_run: int) -> int:
    """How many of `runs` train at once: as many as fit, evened out so that few places stay empty."""
    devices = jax.local_devices()
    memory = devices[0].memory_stats()
    budget = memory["bytes_limit"] // 2 if memory else _CPU_BYTES
    groups = math.ceil(runs / (len(devices) * max(1, budget // bytes_per_run)))
    return Layout(math.ceil(runs / groups)).size


class Layout:
    """A group's place on the devices: each takes an equal share of the runs, and the whole data."""

    def __init__(self, runs: int) -> None:
        devices = jax.local_devices()[:runs]
        self.size = math.ceil(runs / len(devices)) * len(devices)
        self._mesh = Mesh(np.array(devices), ("runs",))

    def share(self, tree: Tree) -> Tree:
        return jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()))

    def split(self, tree: Tree) -> Tree:
        """Shards host arrays by their first axis. Copies of the last run fill the empty places."""

        def fill(array: np.ndarray) -> np.ndarray:
            return array[np.minimum(np.arange(self.size), len(array) - 1)]

        return jax.device_put(jax.tree.map(fill, tree), NamedSharding(self._mesh, PartitionSpec("runs")))

    def compile(
        self, function: Callable[..., Tree], per_run: int, shared: int, once: bool = False
    ) -> Callable[..., Tree]:
        """Maps a function of one run over the group. Its first `per_run` arguments differ between runs.

        A function that runs only `once` per group is not worth optimising.
        """

        def alone(*arguments: Tree) -> Tree:
            """A device's only run needs no `vmap`, which would turn its branches into selections."""
            own = jax.tree.map(lambda leaf: leaf[0], arguments[:per_run])
            return jax.tree.map(lambda leaf: leaf[None], function(*own, *arguments[per_run:]))

        together = jax.vmap(function, in_axes=(0,) * per_run + (None,) * shared)
        mapped = jax.shard_map(
            alone if self.size == self._mesh.size else together,
            mesh=self._mesh,
            in_specs=(PartitionSpec("runs"),) * per_run + (PartitionSpec(),) * shared,
            out_specs=PartitionSpec("runs"),
            check_vma=False,
        )
        return jax.jit(mapped, compiler_options={"xla_backend_optimization_level": 0} if once else None)
