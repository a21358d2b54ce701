"""Trains many runs of any pure loss at once."""

from sweep_jax.checkpoints import CheckpointError
from sweep_jax.loop import Sweep
from sweep_jax.results import load_results
from sweep_jax.runs import Clock, Failure, Method, Result, Run, shuffled_batches

__all__ = ["CheckpointError", "Clock", "Failure", "Method", "Result", "Run", "Sweep"]
__all__ += ["load_results", "shuffled_batches"]
