"""Puts public data sets into FOLDER, which the benchmarks then take as their argument DATA.

Usage: python -m experiments.datasets FOLDER [NAME ...]. Without names, it fetches them all.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from experiments.datasets import DATASETS, fetch
from experiments.harness.errors import UserError


def main(arguments: Sequence[str]) -> str | None:
    """Returns what went wrong. A data set that fails does not hold up the others."""
    if not arguments or any(argument.startswith("-") for argument in arguments):
        return f"{__doc__}\nNames: {', '.join(DATASETS)}."
    folder, *names = arguments
    if folder in DATASETS and not Path(folder).is_dir():
        return f"{folder} names a data set. Give a folder before it, or write ./{folder} for the folder."
    faults = []
    for name in names or DATASETS:
        try:
            print(f"{fetch(name, folder)}\n  {DATASETS[name].credit}", flush=True)
        except UserError as error:
            faults.append(str(error))
    return "\n\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
