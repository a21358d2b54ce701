"""Downloads and prepares the public data sets that the tutorials and the benchmarks use."""

from experiments.datasets.catalogue import DATASETS
from experiments.datasets.folder import fetch

__all__ = ["DATASETS", "fetch"]
