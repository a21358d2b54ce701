import io
import os
import shlex
import signal
import struct
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from experiments.harness import driver
from experiments.mrlns.settings import BINARY as MRLNS
from experiments.nested_vae.settings import BINARY as NESTED_VAE


@pytest.fixture(autouse=True)
def without_umap(request, monkeypatch):
    """UMAP compiles for half a minute, so only the test of its picture loads it."""
    if "with_umap" not in request.node.name:
        monkeypatch.setitem(sys.modules, "umap", None)


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    """Filling and compressing the pixels of the reports' pictures would take minutes in all."""
    monkeypatch.setattr("experiments.harness.report._DPI", 30)


class Shell:
    """Runs the binaries in this process, in an empty folder. Commands write to the run folder `run`."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, command, status=0):
        name, *arguments = shlex.split(command)
        self._capsys.readouterr()
        found = driver.run({"mrlns": MRLNS, "nested-vae": NESTED_VAE}[name], ["--workdir=run", *arguments])
        self.out, self.err = self._capsys.readouterr()
        assert found == status, self.err
        return self

    def refused(self, command, *words):
        """The command ends with one short line that holds all of `words`."""
        self(command, status=2)
        assert self.err.count("\n") == 1, self.err
        assert all(word in self.err for word in words), self.err

    def results(self, folder="run"):
        return (
            pd.read_csv(f"{folder}/results.csv")
            .set_index(["method", "seed", "setting", "metric"])
            .value.sort_index()
        )

    def has_the_released_metrics(self, experiment):
        """The run folders in tests/released hold those of the other experiments."""
        lines = (Path(__file__).parents[1] / "released" / "metrics.txt").read_text().splitlines()
        names = next(line.split()[1:] for line in lines if line.startswith(f"{experiment} "))
        return set(names) <= set(self.results().index.unique("metric"))

    def means(self, folder="run"):
        return self.results(folder).groupby(["method", "metric"]).mean()


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)


class Process(subprocess.Popen):
    """An installed binary on two CPU devices, with the run folder `run`. Keywords set its environment."""

    def __init__(self, command, memory_bytes=None, file_bytes=None, unprivileged=False, **environment):
        name, *flags = command.split()
        limits = {"data": memory_bytes, "fsize": file_bytes}
        before = [f"--{kind}={limit}" for kind, limit in limits.items() if limit]
        before = ["prlimit", *before] if before else []
        if unprivileged and os.geteuid() == 0:  # Otherwise root writes anywhere.
            before += ["setpriv", "--bounding-set=-dac_override"]
        environment = {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": 2,
            "OPENBLAS_NUM_THREADS": 2,
        } | environment
        super().__init__(
            [*before, Path(sysconfig.get_path("scripts"), name), "--workdir=run", *flags],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env=os.environ | {key: str(value) for key, value in environment.items()},
        )
        self.text = None

    def status(self):
        if self.text is None:
            self.text = self.communicate(timeout=600)[0]
        return self.returncode

    def wait_for(self, condition):
        deadline = time.monotonic() + 600
        while not condition():
            assert self.poll() is None, (self.status(), self.text)
            assert time.monotonic() < deadline
            time.sleep(0.003)

    @staticmethod
    def epochs_logged():
        path = Path("run/metrics.csv")
        lines = path.read_text().splitlines()[1:] if path.exists() else []
        return max((int(line.split(",")[3]) for line in lines if line.count(",") == 5), default=0)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a `Process` in an empty folder. None outlives the test."""
    monkeypatch.chdir(tmp_path)
    started = []
    # A shell's background jobs ignore Ctrl-C, and would pass that on.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda *arguments, **options: started.append(Process(*arguments, **options)) or started[-1]
    signal.signal(signal.SIGINT, handler)
    for process in started:
        process.kill()
        process.status()


@pytest.fixture
def rows_file(tmp_path):
    """`a` shows the label of three classes, and `b` is noise."""
    rng, label = np.random.default_rng(0), np.arange(120) % 3
    a, b = np.eye(3)[label] + rng.normal(0, 0.5, (120, 3)), rng.normal(size=(120, 2))
    np.savez(tmp_path / "rows.npz", a=a, b=b, label=label)


@pytest.fixture
def idx_bytes():
    return lambda array: (
        struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()
    )


@pytest.fixture
def face_files():
    """Noise under UTKFace's names, brighter for sex 1. Each sex has 30, 15 and 2 of races 0, 1 and 3."""
    rng, files = np.random.default_rng(0), {}
    for race, count in {0: 30, 1: 15, 3: 2}.items():
        for sex, _ in np.ndindex(2, count):
            pixels = rng.integers(100, size=(20, 20, 3), dtype=np.uint8) + np.uint8(120 * sex)
            Image.fromarray(pixels).save(contents := io.BytesIO(), "JPEG")
            files[f"30_{sex}_{race}_2017011617452{len(files):04}.jpg.chip.jpg"] = contents.getvalue()
    return files


@pytest.fixture
def adult_text():
    """Rows in UCI's layout, in which age tells the income and the relationship tells the sex."""
    rng, lines = np.random.default_rng(0), []
    for rich, male in rng.integers(2, size=(600, 2)):
        role, sex = ("Husband", "Male") if male else ("Wife", "Female")
        work = rng.choice(["Private", "?"])
        lines.append(
            f"{25 + 20 * rich + rng.integers(10)}, {work}, {rng.integers(99999)}, Bachelors, 13, "
            f"Divorced, Sales, {role}, White, {sex}, 0, 0, {rng.integers(30, 50)}, Cuba, "
            f"{'>50K' if rich else '<=50K'}"
        )
    test = "|1x3 Cross validator\n" + ".\n".join(lines[400:]) + ".\n\n"
    return {"adult.data": "\n".join(lines[:400]) + "\n\n", "adult.test": test}
