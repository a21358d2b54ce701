"""Spreads work over devices: a share of the runs on each, or a share of one run's batch."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from sweep_jax import memory
from sweep_jax.compiler import Effort, compiler_options
from sweep_jax.hosts import Hosts
from sweep_jax.runs import Tree

Shard = Literal["runs", "batch"]
Function = Callable[..., Tree]

# On a CPU the limit is the cache, not the memory: wider groups than this run slower.
_CPU_BYTES = 32 * 2**20
# A CPU's devices would each copy the data, into the memory that holds it already.
_CPU_DATA_BYTES = 2**30


def device_bytes() -> int | None:
    """Returns an accelerator's memory in bytes, or None on a CPU, whose devices share the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def block_scale() -> int:
    """Returns the factor by which scoring blocks grow beyond the size that suits a CPU's caches."""
    return 8 if device_bytes() else 1


def data_budget() -> int:
    """Returns how many bytes of data may stay on each device."""
    if limit := device_bytes():
        return limit // 4
    return min(_CPU_DATA_BYTES, memory.host_bytes() // (4 * jax.local_device_count()))


@dataclass(frozen=True)
class Layout:
    """How a group of `size` runs is spread over devices. Every device has all the data."""

    devices: tuple[Any, ...]
    shard: Shard
    size: int

    @classmethod
    def of(cls, devices: tuple[Any, ...], shard: Shard, runs: int, bytes_per_run: int) -> "Layout":
        """Returns a layout for as many runs as fit at once."""
        if shard == "batch":
            return cls(devices, shard, 1)
        budget = limit // 2 if (limit := device_bytes()) else _CPU_BYTES
        return cls.evenly(devices, runs, len(devices) * max(1, budget // bytes_per_run))

    @classmethod
    def evenly(cls, devices: tuple[Any, ...], runs: int, most: int) -> "Layout":
        """Divides the runs into groups of equal size, of at most `most` runs, to minimise padding."""
        return cls.holding(devices, math.ceil(runs / math.ceil(runs / most)))

    @classmethod
    def holding(cls, devices: tuple[Any, ...], runs: int) -> "Layout":
        """Returns a layout for one group. It leaves out idle devices, but uses every process."""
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

    @functools.cached_property
    def everywhere(self) -> Sharding:
        """The sharding of an array that every device holds whole."""
        alone = len(self.devices) == 1
        return SingleDeviceSharding(self.devices[0]) if alone else NamedSharding(self.mesh, PartitionSpec())

    @functools.cached_property
    def by_run(self) -> Sharding:
        """The sharding of an array that has a row for each run."""
        return NamedSharding(self.mesh, PartitionSpec("runs")) if self._divides_runs else self.everywhere

    def share(self, tree: Tree) -> Tree:
        """Copies host arrays to every device."""
        return self._put(tree, self.everywhere)

    def split(self, tree: Tree) -> Tree:
        """Places host arrays that have a row for each run. Copies of the last run fill the empty places."""
        filled = jax.tree.map(lambda array: array.take(range(self.size), axis=0, mode="clip"), tree)
        return self._put(filled, self.by_run)

    def fetch(self, tree: Tree) -> Tree:
        """Copies arrays to the host. Every process gets them whole."""
        return jax.device_get(self._gather(tree) if self.hosts.several else tree)

    def each(self, function: Function, per_run: int) -> Function:
        """Maps a function of one run over a device's runs. The first `per_run` arguments differ by run."""

        def mapped(*arguments: Tree) -> Tree:
            own, shared = arguments[:per_run], arguments[per_run:]
            if self.runs_per_device > 1:
                return jax.vmap(lambda *one: function(*one, *shared))(*own)
            # A device's only run needs no `vmap`, which would turn its branches into selections.
            one = jax.tree.map(lambda leaf: leaf[0], own)
            return jax.tree.map(lambda leaf: leaf[None], function(*one, *shared))

        return mapped

    def compile(
        self, function: Function, per_run: int, shared: int, effort: Effort, donates: bool = False
    ) -> Any:
        """Jits a function of one device's runs for the whole group. `donates` donates argument 0."""
        if self._divides_runs:  # Otherwise XLA divides any work, so a loss is written for the whole batch.
            specs = (PartitionSpec("runs"),) * per_run + (PartitionSpec(),) * shared
            function = jax.shard_map(
                function, mesh=self.mesh, in_specs=specs, out_specs=specs[0], check_vma=False
            )
        options = compiler_options(self.devices[0].platform, effort)
        donated = (0,) if donates else ()
        return jax.jit(function, out_shardings=self.by_run, donate_argnums=donated, compiler_options=options)

    @property
    def _divides_runs(self) -> bool:
        return self.shard == "runs" and len(self.devices) > 1

    @functools.cached_property
    def _gather(self) -> Function:
        return jax.jit(lambda tree: tree, out_shardings=self.everywhere)

    def _put(self, tree: Tree, sharding: Sharding) -> Tree:
        tree = jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else np.asarray(leaf), tree)
        if not self.hosts.several:
            return jax.device_put(tree, sharding)
        return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), tree)
