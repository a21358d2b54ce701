"""The time and memory of whole commands, each from an empty compilation cache. It needs Linux.

Usage: python -m experiments.benchmarks.commands [ROW ...]. `mosei` needs 9 GB of disk and 12 GB of memory.
"""

import multiprocessing
import os
import pstats
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmarks import files

_CAP = 2 * 10**9


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # at the peak. That of the parent, when it started the process, is a floor.

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def binary(command: str) -> list[str]:
    """Returns Python's arguments for a command line of `mrlns` or `nested-vae`."""
    name, *flags = command.split()
    return ["-m", f"experiments.{name.replace('-', '_')}.main", *flags]


def measured(arguments: list[str], cap: int = 0, watch: Callable[[float], None] | None = None) -> Cost:
    """Runs Python, which may allocate `cap` bytes at most. `watch` is polled with the seconds so far."""
    began = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=output)
        if cap:
            resource.prlimit(child.pid, resource.RLIMIT_DATA, (cap, cap))
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            time.sleep(0.02)
            if watch:
                watch(time.perf_counter() - began)
        child.returncode = os.waitstatus_to_exitcode(ended[1])
        if child.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{output.read().decode(errors='replace')}")
    return Cost(time.perf_counter() - began, ended[2].ru_maxrss * 1024 / 1e9)


def _write(function: Callable[..., None], name: str, *arguments: Any) -> float:
    """Returns the file's GB. Writing has its own process, as a child's peak starts from its parent's size."""
    writer = multiprocessing.Process(target=function, args=(Path(name), *arguments))
    writer.start()
    writer.join()
    return Path(name).stat().st_size / 1e9


def _help() -> Iterator[str]:
    for name in ("mrlns", "nested-vae"):
        yield f"{name}: {sorted(measured(binary(f'{name} --help')) for _ in range(5))[2]}"


def _demo() -> Iterator[str]:
    yield str(measured(["-m", "experiments.demo"]))


def _synthetic() -> Iterator[str]:
    yield str(measured(binary("mrlns --experiment=synthetic --preset=paper")))


def _short() -> Iterator[str]:
    """The second command finds the first one's compiled programs."""
    command = "mrlns --experiment=synthetic --preset=paper --methods=mrlns --seeds=2 --epochs=5"
    for start in ("first", "second"):
        yield f"{start} start: {measured(binary(f'{command} --workdir={start}'))}"


def _load() -> Iterator[str]:
    """Imports, loads a saved `mrlns_plus` and predicts. The last line is what no estimator can avoid."""
    start = "import numpy as np; from mrlns_jax import MRLNSClassifier as Model; x = np.random.rand(500, 20)"
    measured(["-c", f"{start}; Model().fit(x, x[:, 0] > 0.5).save('model.npz')"])
    programs = {
        "loading": f"{start}; Model.load('model.npz').predict(x)",
        "floor": "import jax, sklearn.base",
    }
    for name, program in programs.items():
        yield f"{name}: {sorted(measured(['-c', program]) for _ in range(5))[2]}"


def _dmd() -> Iterator[str]:
    """The second command finds the first one's compiled programs."""
    _write(files.write_clips, "mosi.pkl", "mosi")
    command = "mrlns --experiment=sentiment --data=mosi.pkl --backbone=dmd --methods=net --seeds=1 --epochs=3"
    for start in ("first", "second"):
        log, ends = Path(start, "metrics.csv"), list[float]()

        def watch(seconds: float, log: Path = log, ends: list[float] = ends) -> None:
            if log.exists() and log.read_text().count(",validation,") > len(ends):
                ends.append(seconds)

        cost = measured(binary(f"{command} --workdir={start}"), watch=watch)
        epoch = (ends[2] - ends[0]) / 2
        yield f"{start} start: {ends[0] - epoch:.0f} s before training, {epoch:.1f} s an epoch; in all {cost}"


def _growth() -> Iterator[str]:
    sizes, mrlns = [(10_000, 2), (100_000, 2), (10_000, 20)], "mrlns --modalities=x --methods=mrlns"
    commands = {
        f"{mrlns} --nocontrols": sizes,
        mrlns: sizes[:2],
        "nested-vae --group=label --methods=nested_vae_plus": sizes,
    }
    for command, own_sizes in commands.items():
        for rows, seeds in own_sizes:
            _write(files.write_rows, "rows.npz", rows, 64)
            flags = f"--experiment=custom --data=rows.npz --epochs=10 --seeds={seeds}"
            with tempfile.TemporaryDirectory() as folder:
                os.environ["XDG_CACHE_HOME"] = folder
                cost = measured(binary(f"{command} {flags} --workdir={folder}/run"))
            yield f"{command}, {rows:,} rows, {seeds} runs: {cost}"


def _probes() -> Iterator[str]:
    measured(["-m", "cProfile", "-o", "profile", *binary("nested-vae --experiment=rotated_mnist")])
    profile = pstats.Stats("profile").get_stats_profile()
    share = profile.func_profiles["forest"].cumtime / profile.total_tt
    yield f"{profile.total_tt:.0f} s, of which the probes' forests take {share:.0%}"


def _dcor() -> Iterator[str]:
    program = "import numpy as np, mrlns_jax; x = np.random.rand(50_000, 35)"
    yield str(measured(["-c", f"{program}; float(mrlns_jax.distance_correlation(x[:, 3:], x[:, :3]))"]))


def _streaming() -> Iterator[str]:
    size = _write(files.write_rows, "rows.npz", 100_000, 10_000)
    commands = {
        "accuracy": "mrlns --modalities=x --methods=mrlns",
        "group_f1": "nested-vae --group=label --methods=nested_vae_plus --hidden=32",
    }
    for metric, command in commands.items():
        flags = f"--experiment=custom --data=rows.npz --seeds=1 --epochs=1 --workdir={metric}"
        seconds = measured(binary(f"{command} {flags}"), _CAP).seconds
        score = Path(metric, "results.csv").read_text().partition(f",{metric},")[2].split()[0]
        yield f"{size:.1f} GB, cap {_CAP / 1e9:.0f} GB: {seconds:.0f} s, {metric} {float(score):.3f}"


def _tables() -> Iterator[str]:
    """Reads, checks and encodes a CSV file. The smallest shows the cost of starting."""
    program = "from experiments.benchmarks.files import load_table; load_table('table.csv')"
    for rows, width in ((100, 10), (100_000, 10), (1_000_000, 10), (100, 5_000), (100, 50_000)):
        size = _write(files.write_table, "table.csv", rows, width)
        yield f"{rows:,} rows of {width:,} numbers, {1000 * size:.0f} MB: {measured(['-c', program])}"


def _plus() -> Iterator[str]:
    """Fits `mrlns_plus` to 200 columns in two modalities, and predicts the same rows."""
    program = (
        "import numpy as np, mrlns_jax; x, y = np.load('rows.npz').values(); "
        "model = mrlns_jax.MRLNSClassifier('mrlns_plus', modalities={'a': slice(100), 'b': slice(100, 200)})"
        "; model.fit(x, y).predict(x)"
    )
    for rows in (3_000, 10_000, 100_000):
        _write(files.write_rows, "rows.npz", rows, 200)
        yield f"{rows:,} rows: {measured(['-c', program])}"


def _mosei() -> Iterator[str]:
    size = _write(files.write_clips, "mosei.pkl", "mosei")
    command = "mrlns --experiment=sentiment --data=mosei.pkl --methods=lmf --seeds=1 --epochs=1"
    cost = measured(binary(command))
    yield f"{cost}: {cost.gigabytes / size:.2f} times the file's {size:.2f} GB"


_ROWS = (
    _help,
    _load,
    _demo,
    _short,
    _synthetic,
    _dmd,
    _growth,
    _plus,
    _probes,
    _dcor,
    _streaming,
    _tables,
    _mosei,
)
ROWS = {function.__name__[1:]: function for function in _ROWS}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(ROWS):
        sys.exit(f"{__doc__}\nRows: {', '.join(ROWS)}.")
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    for row in sys.argv[1:] or ROWS:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            os.environ["XDG_CACHE_HOME"] = scratch
            for line in ROWS[row]():
                print(f"{row}: {line}", flush=True)
