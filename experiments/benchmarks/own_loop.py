"""Times a step of each public objective in a user's own loops, beside the engine's step on it.

Usage: python -m experiments.benchmarks.own_loop. It counts the CPU time of one run, so give it one core, as
with `taskset -c 0`. One loop is the `lax.scan` of docs/python.md, and the other calls a jitted step
from Python.
"""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from mrlns_jax import mrlns_objective, mrlns_plus_objective, synthetic_data
from nested_vae_jax import nested_vae_objective, nested_vae_plus_objective
from sweep_jax import Run, Sweep
from sweep_jax.runs import Tree

_STEPS, _ROUNDS, _ROWS = 1000, 5, 4000


def _mlp(hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential([nn.Dense(hidden), nn.relu, nn.Dense(outputs)])


def workloads() -> Iterator[tuple[Any, Any, Tree, tuple[int, ...]]]:
    """Yields a function with its objective, data and shape of a batch, at the manual's sizes."""
    inputs, labels, _ = synthetic_data(_ROWS, s=0.3)
    encoders, data = [_mlp(32, 16), _mlp(32, 16)], {"inputs": inputs, "labels": labels}
    yield mrlns_objective, mrlns_objective(encoders, labels, "binary"), data, (64,)
    yield mrlns_plus_objective, mrlns_plus_objective(encoders, labels, "binary", steps=_STEPS), data, (128,)
    x = np.random.default_rng(0).standard_normal((_ROWS, 64), np.float32)
    for make in (nested_vae_objective, nested_vae_plus_objective):
        yield make, make(_mlp(128, 64), _mlp(128, 64), steps=_STEPS), {"inputs": x}, (2, 64)


def loops(objective: Any, data: Tree, rows: np.ndarray) -> dict[str, Callable[[], Any]]:
    """Returns the three ways to train, each of which includes making the initial weights."""
    key, sweep = jax.random.key(0), Sweep(lambda: objective, data, epochs=1)
    arrays = jax.device_put((data, rows, key))

    @jax.jit
    def start(data: Tree, rows: Any, key: jax.Array) -> Tree:
        params, state = objective.init(key, jax.tree.map(lambda array: array[rows[0]], data))
        return params, state, objective.optimizer.init(params)

    def update(data: Tree, rows: Any, key: jax.Array, carry: Tree, step: Any) -> Tree:
        (params, state, moments), batch = carry, jax.tree.map(lambda array: array[rows[step]], data)
        gradient = jax.grad(objective.loss, has_aux=True)
        grads, (terms, state) = gradient(params, state, batch, jax.random.fold_in(key, step), step)
        updates, moments = objective.optimizer.update(grads, moments, params)
        return (optax.apply_updates(params, updates), state, moments), terms

    @jax.jit
    def scanned(carry: Tree, *arrays: Any) -> Tree:
        return jax.lax.scan(functools.partial(update, *arrays), carry, jnp.arange(len(rows)))

    jitted = jax.jit(update, donate_argnums=3)

    def called() -> Tree:
        carry = start(*arrays)
        for step in range(len(rows)):
            carry, _ = jitted(*arrays, carry, step)
        return carry

    return {
        "engine": lambda: sweep.train([Run("one", 0, lambda _: rows)])[0].params,
        "scan": lambda: scanned(start(*arrays), *arrays),
        "Python loop": called,
    }


def cpu_seconds(function: Callable[[], Any]) -> float:
    began = time.process_time()
    jax.block_until_ready(function())
    return time.process_time() - began


def table() -> str:
    """The loops take turns. The first round compiles them, and the table has the medians of the others."""
    lines = []
    for make, objective, data, batch in workloads():
        ways = loops(objective, data, np.random.default_rng(0).integers(_ROWS, size=(_STEPS, *batch)))
        rounds = [{name: cpu_seconds(way) for name, way in ways.items()} for _ in range(1 + _ROUNDS)]
        times = pd.DataFrame(rounds[1:])
        line = {"objective": make.__name__, "engine, ms": f"{1e3 * times.engine.median() / _STEPS:.2f}"}
        for name, ratios in times.drop(columns="engine").div(times.engine, axis=0).items():
            line[f"{name} / engine"] = f"{ratios.median():.2f} ({ratios.min():.2f}–{ratios.max():.2f})"
        lines.append(line)
    return pd.DataFrame(lines).to_markdown(index=False, disable_numparse=True)


if __name__ == "__main__":
    print(table())
