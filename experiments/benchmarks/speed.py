"""Times us beside PyTorch and dcor. docs/speed.md has the method.

Usage: python -m experiments.benchmarks.speed [ROW ...]. It needs the `peers` extra.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Any
from unittest import mock

import jax
import joblib
import numpy as np
import pandas as pd
from jax.extend.core import Jaxpr

from experiments.benchmarks.workers import Workers
from experiments.benchmarks.workloads import WORKLOADS, Workload
from experiments.harness.machine import use_every_core
from mrlns_jax import distance_correlation
from sweep_jax import Sweep
from sweep_jax.memory import inner_jaxprs

ROWS = (*WORKLOADS, "dcor")

_PEER_SECONDS = 1.0  # in a round


def seconds(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - began


def peak_flops() -> float:
    """Returns the best speed of a large float32 product on the whole machine, by JAX or by NumPy."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrices: list[Any] = [jax.numpy.ones((size, size)), np.ones((2048, 2048), np.float32)]
    with jax.default_matmul_precision("float32"):
        return max(2 * len(x) ** 3 / seconds(lambda x=x: x @ x) for x in matrices for _ in range(8))  # type: ignore[misc]


def matrix_flops(jaxpr: Jaxpr) -> int:
    """Counts the operations in a computation's matrix products, if it takes its costliest branches."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            left, out = (variables[0].aval.shape for variables in (equation.invars, equation.outvars))  # type: ignore[attr-defined]
            summed_axes = equation.params["dimension_numbers"][0][0]
            total += 2 * math.prod(out) * math.prod(left[axis] for axis in summed_axes)
        inner = max(map(matrix_flops, inner_jaxprs(equation)), default=0)
        total += inner * (equation.params["length"] if equation.primitive.name == "scan" else 1)
    return total


def check_port(work: Workload, weights: Any, torch: Workers) -> None:
    """Asserts that the port gives our loss, with our weights, batch and noise."""
    batch, key = work.first_batch(), jax.random.key(0)
    with jax.default_matmul_precision("float32"):
        ours = jax.jit(work.build().loss)(*weights, batch, key, 0.3 * work.steps)[0]  # β peaks at that step.
    params, keys = weights[0], jax.random.split(key, 3)
    for prefix, own in zip(("", "nested_"), keys, strict=False):
        if decoder := params.get(f"{prefix}decoder"):
            width = len(decoder.get("dense", decoder)["hidden_0"]["kernel"])
            noise = jax.random.normal(own, (*work.batch, width))
            batch[f"{prefix}noise"] = np.asarray(noise).reshape(-1, width)
    tolerance = 1e-5 if jax.default_backend() == "cpu" else 1e-4
    np.testing.assert_allclose(torch.one("port_loss", params, batch), ours, rtol=tolerance)


def training(name: str, torch: Workers, peak: float, rounds: int) -> Iterator[dict[str, str]]:
    """Yields a line of the table for each peer. Times are for one step of one run."""
    work, on_cpu = WORKLOADS[name](), jax.default_backend() == "cpu"
    method, key, batch = work.build(), jax.random.key(0), work.first_batch()
    weights = jax.device_get(jax.jit(method.init)(key, batch))
    if "port" in work.peers:
        check_port(work, weights, torch)
    with mock.patch(
        "fit_jax.nn.kernels._tiling_helps", return_value=False
    ):  # Its loops have no fixed length.
        traced = jax.make_jaxpr(jax.grad(method.loss, has_aux=True))(*weights, batch, key, 0)
    sweep, runs = Sweep(work.build, work.data, epochs=work.epochs), work.seeds(work.runs)

    def train() -> None:
        if failures := [result.failure for result in sweep.train(runs) if result.failure]:
            sys.exit(str(failures[0]))

    first, steps = seconds(train), work.runs * work.epochs * work.steps
    cores, device = joblib.cpu_count(), "cuda" if jax.default_backend() == "gpu" else "cpu"
    threads = [2**power for power in range(cores.bit_length())] if on_cpu else [1]
    for peer in work.peers:
        torch.each("load", peer, work.model, weights[0], work.data, device)
        rows = work.rows(0, 0)
        torch.each("train", rows[:2], 1)
        count = max(2, round(2 * _PEER_SECONDS / torch.one("train", rows[:2], 1)))
        rows, times = np.resize(rows, (count, *work.batch)), []
        for _ in range(rounds):
            ours, alone = seconds(train) / steps, [torch.one("train", rows, each) / count for each in threads]
            together = torch.each("train", rows, 1)
            times.append([ours, max(together) / len(together) / count, *alone])
        ours, parallel, *alone = np.median(times, axis=0)
        ratios = np.array(times)[:, 2 + np.argmin(alone)] / np.array(times)[:, 0]
        yield {
            "row": name,
            "peer": peer,
            "ours, ms": f"{1e3 * ours:.3g}",
            "peer, ms (threads)": f"{1e3 * min(alone):.4g} ({threads[np.argmin(alone)]})",
            "ratio (range)": f"{min(alone) / ours:.2f} ({ratios.min():.2f}–{ratios.max():.2f})",
            "a process per core": f"{parallel / ours:.2f}" if on_cpu else "",
            "share of peak": "" if work.padded else f"{matrix_flops(traced.jaxpr) / ours / peak:.0%}",
            "compile, s": f"{first - ours * steps:.0f}",
        }


def correlation(rounds: int) -> dict[str, str]:
    """Times the distance correlation of a 32-wide code with a 3-wide variable, as in the synthetic table."""
    import dcor

    a, b = (np.random.default_rng(width).standard_normal((5000, width), np.float32) for width in (32, 3))
    calls = [lambda f=f: f(a, b) for f in (distance_correlation, dcor.distance_correlation)]
    first = seconds(calls[0])
    exact = dcor.distance_correlation(a.astype(float), b.astype(float))  # In float32 it is off by 1e-4.
    np.testing.assert_allclose(calls[0](), exact, atol=1e-5)
    times = [[seconds(call) for call in calls] for _ in range(rounds)]
    (ours, peer), ratios = map(median, zip(*times, strict=True)), [b / a for a, b in times]
    return {
        "row": "dcor",
        "peer": "dcor",
        "ours, ms": f"{1e3 * ours:.3g}",
        "peer, ms (threads)": f"{1e3 * peer:.0f}",
        "ratio (range)": f"{peer / ours:.2f} ({min(ratios):.2f}–{max(ratios):.2f})",
        "compile, s": f"{first - ours:.0f}",
    }


def table(rows: Sequence[str], rounds: int = 3, deadline: float = math.inf) -> str:
    """Rows that would begin after the `deadline`, on the monotonic clock, are left out and named."""
    peak, lines = peak_flops(), list[dict[str, str]]()
    with Workers() as torch:
        for row in rows:
            if time.monotonic() > deadline:
                lines.append({"row": row, "peer": "no time left"})
                continue
            print(f"Timing {row}", file=sys.stderr)
            for line in [correlation(rounds)] if row == "dcor" else training(row, torch, peak, rounds):
                print(*line.values(), sep=" | ", file=sys.stderr)  # A later failure then loses nothing.
                lines.append(line)
    machine = f"{jax.device_count()} × {jax.devices()[0].device_kind}, peak {peak / 1e9:.0f} GFLOP/s"
    return f"{machine}\n\n{pd.DataFrame(lines).fillna('').to_markdown(index=False, disable_numparse=True)}"


def set_up() -> None:
    use_every_core()
    jax.config.update("jax_enable_compilation_cache", False)


if __name__ == "__main__":
    if set(sys.argv[1:]) - set(ROWS):
        sys.exit(f"{__doc__}\nRows: {', '.join(ROWS)}.")
    set_up()
    print(table(sys.argv[1:] or ROWS))
