"""The `mrlns` console script."""

import sys

from experiments.harness import driver
from experiments.mrlns.settings import BINARY


def main() -> int:
    return driver.main(BINARY)


if __name__ == "__main__":
    sys.exit(main())
