"""Sets up `.venv` beside this file, then runs the demo or the tests. It needs nothing but Python.

Usage: python3 run.py demo | python3 run.py test [pytest's arguments]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
OLDEST_PYTHON = (3, 11)


def call(program: str, *arguments: str) -> None:
    print("$", program, *arguments, flush=True)
    if status := subprocess.call([SCRIPTS / program, *arguments], cwd=ROOT):
        sys.exit(status)


def install(requirement: str) -> None:
    if not any(SCRIPTS.glob("pip*")):
        venv.create(SCRIPTS.parent, with_pip=True)
    call("python", "-m", "pip", "install", "--quiet", "--editable", requirement)


def main(arguments: list[str]) -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("This needs Python 3.11 or newer.")
    if arguments == ["demo"]:
        install(".")
        call("python", "-m", "experiments.demo")
    elif arguments[:1] == ["test"]:
        install(".[dev]")
        call("python", "-m", "pytest", "--numprocesses=2", *arguments[1:])
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
