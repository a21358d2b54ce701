"""The demo: one command of each binary, on data that comes with scikit-learn.

Usage: python -m experiments.demo [FOLDER]
"""

import contextlib
import io
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_diabetes, load_digits

from experiments.harness import driver, machine
from experiments.harness.report import NOTES_HEADING
from experiments.harness.settings import Binary
from experiments.mrlns.settings import BINARY as MRLNS
from experiments.nested_vae.settings import BINARY as NESTED_VAE

_WIDEST = 110  # characters


def write_patients(path: Path) -> None:
    """Writes the diabetes data of Efron et al. (2004), with its columns grouped by how they are measured."""
    features, progression = load_diabetes(return_X_y=True, scaled=False)
    demographics, body, blood = np.split(features, [2, 4], axis=1)
    np.savez(path, demographics=demographics, body=body, blood=blood, progression=progression)


def write_scans(path: Path) -> None:
    """Writes Alpaydin and Kaynak's digits, as if three scanners had each added a pattern of its own."""
    pixels, digit = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    scanner = rng.integers(3, size=len(digit))
    patterns, noise = rng.normal(0, 4, (3, pixels.shape[1])), rng.normal(0, 1, pixels.shape)
    np.savez(
        path, x=pixels + patterns[scanner] + noise, digit=digit, scanner=np.array(["A", "B", "C"])[scanner]
    )


class Demo(NamedTuple):
    """One command. `name` is that of its run folder, and of the data file that `write` makes."""

    name: str
    question: str
    write: Callable[[Path], None]
    binary: Binary
    flags: str


DEMOS = (
    Demo(
        "diabetes",
        "MRLNS: which measurements of 442 patients are needed to predict how their diabetes progresses? "
        "They are 'demographics' (age and sex), 'body' (BMI, blood pressure) and 'blood' (six tests).",
        write_patients,
        MRLNS,
        "--modalities=demographics,body,blood --label=progression --methods=mrlns_plus --folds=2",
    ),
    Demo(
        "digits",
        "NestedVAE: can a code of 1,797 handwritten digits keep the digit and forget the scanner? "
        "The three scanners are simulated, and each adds its own pattern to the pixels.",
        write_scans,
        NESTED_VAE,
        "--group=digit --domain=scanner",
    ),
)


def opening_sentences(workdir: Path) -> list[str]:
    """Returns what a run's summary says between its title and its notes, without Markdown's escapes."""
    opening = (workdir / "summary.md").read_text("utf-8").partition(NOTES_HEADING)[0]
    return re.sub(r"\\(.)", r"\1", opening).strip().split("\n\n")[1:]


def run(demos: Sequence[Demo], folder: Path) -> int:
    """Prints each question and its answer, and then the paths of the reports. Returns the exit status."""
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    folder.mkdir(parents=True, exist_ok=True)
    for demo in demos:
        print(textwrap.fill(demo.question, width), flush=True)
        data, workdir = folder / f"{demo.name}.npz", folder / demo.name
        demo.write(data)
        flags = ["--experiment=custom", "--seeds=1", *demo.flags.split()]
        with contextlib.redirect_stdout(io.StringIO()):  # The tables are in the report.
            status = driver.run(demo.binary, [*flags, f"--data={data}", f"--workdir={workdir}"])
        if status:
            return status
        for sentence in opening_sentences(workdir):
            print(textwrap.fill(sentence, width, initial_indent="  - ", subsequent_indent="    "))
        print()
    print("Open these reports in a browser:")
    for demo in demos:
        print(f"  {(folder / demo.name / 'report.html').resolve()}")
    return 0


def main(arguments: Sequence[str]) -> int:
    if len(arguments) > 1 or any(word.startswith("-") for word in arguments):
        sys.exit(__doc__)
    machine.use_every_core()
    machine.keep_compiled_programs()
    return run(DEMOS, Path(arguments[0] if arguments else "runs/demo"))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
