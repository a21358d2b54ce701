"""The `mrlns` console script."""

import sys

from experiments.harness.driver import run, use_all_cores
from experiments.mrlns.settings import BINARY


def main() -> int:
    use_all_cores()
    return run(BINARY, sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
