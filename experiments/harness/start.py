"""What a console script does before the seconds that its imports take."""

import os
import pkgutil
import sys


def start(name: str, binary: str) -> int:
    """Says that it has started, and runs the `Binary` at that `module:name`."""
    if sys.argv[1:] and not any(
        word.lstrip("-") in ("h", "help", "helpfull", "helpshort") for word in sys.argv
    ):
        print(f"{name}: starting", flush=True)
    # pandas keeps text in Arrow, whose own allocator reserves 1 GB at once. That counts against `ulimit`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from experiments.harness import driver

    return driver.main(pkgutil.resolve_name(binary))
