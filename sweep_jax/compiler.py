"""The options that XLA gets for each of our programs. No global setting is changed."""

import functools
import os
from typing import Any, Literal

import jax

# How hard the compiler works: not at all for a program that runs once, and less for one that runs briefly.
Effort = Literal["none", "some", "full"]

_LEVELS = {"none": 0, "some": 1}


@functools.cache
def _exists(option: str, value: Any) -> bool:
    """Returns whether XLA accepts an option. Its options for the CPU change between versions."""
    try:
        jax.jit(lambda: 0, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiler_options(platform: str, effort: Effort) -> dict[str, Any]:
    """Returns the XLA options for a platform. The user's `XLA_FLAGS` override all but the effort."""
    options: dict[str, Any] = {}
    if platform == "gpu":  # Otherwise sums come in any order, and a resumed run drifts from an unbroken one.
        options["xla_gpu_deterministic_ops"] = True
    if platform == "cpu" and effort != "full" and _exists("xla_cpu_use_fusion_emitters", False):
        options["xla_cpu_use_fusion_emitters"] = False  # The older code generator takes half as long.
    options = {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}
    if platform == "cpu" and effort in _LEVELS:
        options["xla_backend_optimization_level"] = _LEVELS[effort]
    return options
