"""Checks that an accelerator computes as the CPU does, and then times it beside PyTorch, within 8 minutes.

Usage: python -m experiments.benchmarks.accelerator [--rehearse] [PART ...]. The parts are `steps`,
`estimators` and `speed`. It needs the `peers` extra, and `cuda` or `tpu`. With --rehearse a CPU stands in for
the accelerator.
"""

import contextlib
import functools
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from experiments.benchmarks import speed, workloads
from sweep_jax import Sweep

# The second by which each part is stopped. One that ends early leaves its time to the next.
_ENDS = {"steps": 110, "estimators": 250, "speed": 470}
_LONGEST_ROW = 60  # seconds
_ROWS = ("mrlns", "faces", "nested_vae_mlp", "nested_vae_conv", "lmf", "dcor", "tfn", "graph_mfn", "mfn")
_TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2}
_FIT_TOLERANCE = 5e-2  # Rounding errors grow in a whole fit.


def agrees(name: str, gap: float, tolerance: float) -> bool:
    print(f"{name}: {gap:.1e} from the CPU, {'agrees' if gap < tolerance else 'DISAGREES'}", flush=True)
    return gap < tolerance


def disagreements(work: workloads.Workload) -> dict[str, float]:
    """Returns each precision's largest relative gap to the CPU's float32 loss, in two seeds' first steps."""

    def losses(**where: Any) -> np.ndarray:
        results = Sweep(work.build, work.data, epochs=2, **where).train(replace(work, steps=3).seeds(2))
        return np.array([result.history["loss"] for result in results])

    expected = losses(devices=jax.devices("cpu")[:1])
    return {name: float(np.abs(losses(precision=name) / expected - 1).max()) for name in _TOLERANCES}


def steps() -> bool:
    works = workloads.synthetic(), workloads.pairs("nested_vae_plus", "conv"), workloads.sentiment("lmf", 3)
    gaps = ((work.model, *each) for work in works for each in disagreements(work).items())
    verdicts = [
        agrees(f"{model}, {precision}", gap, _TOLERANCES[precision]) for model, precision, gap in gaps
    ]
    return all(verdicts)


def fits() -> Iterator[tuple[str, np.ndarray]]:
    """Yields the outputs of each default family of experts of `mrlns_plus`, and of the removal of domains."""
    from mrlns_jax import MRLNSClassifier, synthetic_data
    from mrlns_jax.experts import EXPERTS
    from nested_vae_jax import NestedVAE

    train, test = synthetic_data(4000, 0.3, seed=0), synthetic_data(1000, 0.3, seed=1)
    for name in (name for name, expert in EXPERTS.items() if expert.by_default):
        model = MRLNSClassifier(settings={"plus_experts": (name,)}, random_state=0)
        yield f"mrlns_plus, {name}", model.fit(train.modalities, train.labels).predict_proba(test.modalities)
    rng = np.random.default_rng(0)
    kind, domain = rng.integers(8, size=10_000), rng.integers(4, size=10_000)
    x = (
        rng.normal(size=(8, 200))[kind]
        + rng.normal(0, 0.5, (4, 200))[domain]
        + rng.normal(size=(10_000, 200))
    )
    removal = NestedVAE(random_state=0).fit(x, domains=domain)
    codes = removal.transform(x[:500], domains=domain[:500])
    yield "domains, fit and transform", np.linalg.norm(codes[:, None] - codes, axis=-1)  # Axes may turn.
    yield "domains, correct", removal.correct(x, domains=domain) - x
    yield "domains, novelty", removal.novelty(x, domains=domain)


def timed_fits() -> Iterator[tuple[str, np.ndarray, float]]:
    began = time.perf_counter()
    for name, outputs in fits():
        yield name, outputs, time.perf_counter() - began
        began = time.perf_counter()


def fits_on_the_cpu(path: Path) -> bool:
    jax.config.update("jax_platforms", "cpu")
    saved: dict[str, Any] = {}
    for name, outputs, seconds in timed_fits():
        saved |= {name: outputs, f"{name}, seconds": seconds}
    np.savez(path, **saved)
    return True


def fits_beside_the_cpus(path: Path) -> bool:
    """The gap is the root mean square of the differences, over the CPU's outputs' deviation."""
    verdicts = []
    with np.load(path) as cpu:
        for name, outputs, seconds in timed_fits():
            gap = np.sqrt(np.mean((outputs - cpu[name]) ** 2)) / cpu[name].std()
            times = f"{seconds:.1f} s with compiling, and {cpu[f'{name}, seconds']:.1f} s on the CPU"
            verdicts.append(agrees(f"{name} ({times})", gap, _FIT_TOLERANCE))
    return all(verdicts)


def speeds(last_start: float) -> bool:
    print(speed.table(_ROWS, deadline=last_start))
    return True


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def _exit_with(function: Callable[[], bool]) -> None:
    speed.set_up()
    sys.exit(0 if function() else 1)


def passes(function: Callable[[], bool], deadline: float) -> bool:
    """Calls a function in a new process, which has the accelerator to itself until the deadline."""
    process = multiprocessing.get_context("spawn").Process(target=_exit_with, args=(function,))
    process.start()
    process.join(max(deadline - time.monotonic(), 0))
    if process.is_alive():
        for worker in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        process.kill()
        process.join()
        print("This part was STOPPED, as its time is up.", flush=True)
    return process.exitcode == 0


def main(arguments: Sequence[str]) -> int:
    began, parts = time.monotonic(), set(arguments) - {"--rehearse"} or set(_ENDS)
    if parts - set(_ENDS):
        sys.exit(__doc__)
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.6")  # PyTorch needs the rest.
    if "--rehearse" not in arguments and not passes(has_accelerator, began + _ENDS["steps"]):
        sys.exit(f"{__doc__}\nJAX finds no accelerator.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cpu.npz")
        functions: dict[str, list[Callable[[], bool]]] = {
            "steps": [steps],
            "estimators": [functools.partial(each, path) for each in (fits_on_the_cpu, fits_beside_the_cpus)],
            "speed": [functools.partial(speeds, began + _ENDS["speed"] - _LONGEST_ROW)],
        }
        verdicts = [
            all(passes(function, began + end) for function in functions[part])
            for part, end in _ENDS.items()
            if part in parts
        ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
