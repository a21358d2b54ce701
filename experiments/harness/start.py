"""What a console script does before the seconds that its imports take."""

import pkgutil
import sys


def start(name: str, binary: str) -> int:
    """Says that it has started, and runs the `Binary` at that `module:name`."""
    if sys.argv[1:] and not any(
        word.lstrip("-") in ("h", "help", "helpfull", "helpshort") for word in sys.argv
    ):
        print(f"{name}: starting", flush=True)
    from experiments.harness import driver

    return driver.main(pkgutil.resolve_name(binary))
