"""Measures the available memory, and estimates how much a computation needs."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from sweep_jax.runs import Tree

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _limit_files() -> Iterator[Path]:
    """Yields the files of this process's cgroups and of their parents, where Slurm puts a job's `--mem`."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            if not controllers:  # version 2
                yield _CGROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield _CGROUPS / "memory" / folder / "memory.limit_in_bytes"


def host_bytes() -> int:
    """Returns the machine's memory, or any lower limit of this process, its container or its job."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if psutil.LINUX:
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    for path in _limit_files():
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limit for limit in limits if limit > 0)


def require(needed: float, what: str, cure: str, available: int | None = None) -> None:
    """Raises `MemoryError` unless that many bytes are `available`, by default on the host."""
    if needed > (available := available or host_bytes()):
        sizes = f"at least {needed / 1e9:,.1f} GB of memory, and there is {available / 1e9:,.1f} GB"
        raise MemoryError(f"{what} needs {sizes}. {cure}")


def tree_bytes(tree: Tree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def inner_jaxprs(equation: JaxprEqn) -> list[Jaxpr]:
    """Returns the computations that an equation calls, such as a loop's body or a condition's branches."""
    held = (v for value in equation.params.values() for v in (value if isinstance(value, tuple) else [value]))
    return [v.jaxpr if isinstance(v, ClosedJaxpr) else v for v in held if isinstance(v, Jaxpr | ClosedJaxpr)]


def _values(jaxpr: Jaxpr) -> Iterator[tuple[str, int]]:
    for equation in jaxpr.eqns:
        if inner := inner_jaxprs(equation):
            for each in inner:
                yield from _values(each)
        else:
            made: list[Any] = [variable.aval for variable in equation.outvars]
            yield equation.primitive.name, tree_bytes(made)


def traced_bytes(jaxpr: Jaxpr) -> tuple[int, int]:
    """Returns a lower and an upper bound on a computation's working memory.

    They are the size of its largest matrix product, and the total size of all its intermediate values.
    """
    values = list(_values(jaxpr))
    products = (size for name, size in values if name == "dot_general")
    return max(products, default=0), sum(size for _, size in values)
