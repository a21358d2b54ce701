"""Checks that an accelerator trains as the CPU does, and then times it beside PyTorch, within 8 minutes.

Usage: python -m experiments.benchmarks.accelerator [--rehearse]. It needs the `peers` extra, and `cuda` or
`tpu`. With --rehearse a CPU stands in for the accelerator.
"""

import os
import sys
import time
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from experiments.benchmarks import speed, workloads
from sweep_jax import Sweep

_LAST_START = 360  # seconds. No row begins later.
_ROWS = ("mrlns", "faces", "nested_vae_mlp", "nested_vae_conv", "lmf", "dcor", "tfn", "graph_mfn", "mfn")
_TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2}


def disagreements(work: workloads.Workload) -> dict[str, float]:
    """Returns each precision's largest relative gap to the CPU's float32 loss, in two seeds' first steps."""

    def losses(**where: Any) -> np.ndarray:
        results = Sweep(work.build, work.data, epochs=2, **where).train(replace(work, steps=3).seeds(2))
        return np.array([result.history["loss"] for result in results])

    expected = losses(devices=jax.devices("cpu")[:1])
    return {name: float(np.abs(losses(precision=name) / expected - 1).max()) for name in _TOLERANCES}


def main() -> int:
    deadline, agree = time.monotonic() + _LAST_START, True
    works = workloads.synthetic(), workloads.pairs("nested_vae_plus", "conv"), workloads.sentiment("lmf", 3)
    for work in works:
        for precision, gap in disagreements(work).items():
            agree &= (close := gap < _TOLERANCES[precision])
            print(f"{work.model}, {precision}: {gap:.1e} from the CPU, {'agrees' if close else 'DISAGREES'}")
    print(speed.table(_ROWS, deadline=deadline))
    return 0 if agree else 1


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.6")  # PyTorch needs the rest.
    speed.set_up()
    if sys.argv[1:] != ["--rehearse"] and (sys.argv[1:] or jax.default_backend() == "cpu"):
        sys.exit(f"{__doc__}\nJAX finds: {jax.default_backend()}.")
    sys.exit(main())
