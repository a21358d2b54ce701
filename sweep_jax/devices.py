"""Spreads work over devices: a share of the runs on each, or a share of one run's batch."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sweep_jax import memory
from sweep_jax.hosts import Hosts
from sweep_jax.runs import Tree

Shard = Literal["runs", "batch"]

# On a CPU the limit is the cache, not the memory: wider groups than this run slower.
_CPU_BYTES = 64 * 2**20
# A CPU's devices would each copy the data, into the memory that holds it already.
_CPU_DATA_BYTES = 2**30


def device_bytes() -> int | None:
    """An accelerator's memory. None on a CPU, whose devices share the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def data_budget() -> int:
    """The most bytes of data that stay on each device."""
    if limit := device_bytes():
        return limit // 4
    return min(_CPU_DATA_BYTES, memory.host_bytes() // (4 * jax.local_device_count()))


@dataclass(frozen=True)
class Layout:
    """The place of a group of `size` runs. Every device has all the data."""

    devices: tuple[Any, ...]
    shard: Shard
    size: int

    @classmethod
    def of(cls, devices: tuple[Any, ...], shard: Shard, runs: int, bytes_per_run: int) -> "Layout":
        """For as many of `runs` at once as fit, evened out so that few places stay empty."""
        if shard == "batch":
            return cls(devices, shard, 1)
        budget = limit // 2 if (limit := device_bytes()) else _CPU_BYTES
        groups = math.ceil(runs / (len(devices) * max(1, budget // bytes_per_run)))
        return cls.holding(devices, math.ceil(runs / groups))

    @classmethod
    def holding(cls, devices: tuple[Any, ...], runs: int) -> "Layout":
        """Devices that would have no run are left out, but every process keeps some."""
        by_host = defaultdict(list)
        for device in devices:
            by_host[device.process_index].append(device)
        used = tuple(device for own in by_host.values() for device in own[: math.ceil(runs / len(by_host))])
        return cls(used, "runs", math.ceil(runs / len(used)) * len(used))

    @property
    def runs_per_device(self) -> int:
        return math.ceil(self.size / len(self.devices))

    @functools.cached_property
    def hosts(self) -> Hosts:
        return Hosts.of(self.devices)

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (self.shard,))

    def share(self, tree: Tree) -> Tree:
        """Copies host arrays to every device."""
        return self._put(tree, PartitionSpec())

    def split(self, tree: Tree) -> Tree:
        """Places host arrays that have a row for each run. Copies of the last run fill the empty places."""

        def fill(array: np.ndarray) -> np.ndarray:
            return array[np.minimum(np.arange(self.size), len(array) - 1)]

        return self._put(jax.tree.map(fill, tree), PartitionSpec("runs" if self.shard == "runs" else None))

    def fetch(self, tree: Tree) -> Tree:
        """Host arrays, whole in every process."""
        return jax.device_get(self._gather(tree) if self.hosts.several else tree)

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

        options: Any = {"xla_backend_optimization_level": 0} if once else None
        if self.shard == "batch":  # XLA divides the work, so a loss is still written for the whole batch.
            return jax.jit(alone, out_shardings=self._everywhere, compiler_options=options)
        together = jax.vmap(function, in_axes=(0,) * per_run + (None,) * shared)
        mapped = jax.shard_map(
            alone if self.runs_per_device == 1 else together,
            mesh=self.mesh,
            in_specs=(PartitionSpec("runs"),) * per_run + (PartitionSpec(),) * shared,
            out_specs=PartitionSpec("runs"),
            check_vma=False,
        )
        return jax.jit(mapped, compiler_options=options)

    @property
    def _everywhere(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @functools.cached_property
    def _gather(self) -> Callable[[Tree], Tree]:
        return jax.jit(lambda tree: tree, out_shardings=self._everywhere)

    def _put(self, tree: Tree, spec: PartitionSpec) -> Tree:
        sharding = NamedSharding(self.mesh, spec)
        tree = jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else np.asarray(leaf), tree)
        if not self.hosts.several:
            return jax.device_put(tree, sharding)
        return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), tree)
