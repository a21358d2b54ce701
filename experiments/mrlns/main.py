"""The `mrlns` console script."""

import sys

from experiments.harness.start import start


def main() -> int:
    return start("mrlns", "experiments.mrlns.settings:BINARY")


if __name__ == "__main__":
    sys.exit(main())
