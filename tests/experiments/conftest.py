import io
import struct
import sys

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


class Shell:
    """Runs the binaries in this process, in an empty folder. Commands write to the run folder `run`."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, command, status=0):
        name, *arguments = command.split()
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

    def means(self, folder="run"):
        return self.results(folder).groupby(["method", "metric"]).mean()


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)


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
