"""The `nested-vae` console script."""

import sys

from experiments.harness.start import start


def main() -> int:
    return start("nested-vae", "experiments.nested_vae.settings:BINARY")


if __name__ == "__main__":
    sys.exit(main())
