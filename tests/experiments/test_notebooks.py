import importlib.util
import subprocess
from pathlib import Path

import jax
import nbformat
import pytest

FOLDER = Path(__file__).parents[2] / "experiments" / "notebooks"
EXPECTED = {
    "mrlns_own_modalities": lambda found: (
        found["accuracy"] > 0.9 and found["audit"].alone.idxmin() == "noise"
    ),
    "nested_vae_own_pairs": lambda found: (
        found["scores"]["codes"]["digit"] > 0.9 > 0.5 > found["scores"]["codes"]["site"]
    ),
    "losses_in_flax_nnx": lambda found: (
        found["accuracy"] > 0.8 and found["losses"][-1] < 0.7 * found["losses"][0]
    ),
}


def code_of(name):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    nbformat.validate(notebook)
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_installing_pins_the_users_jax(path, monkeypatch):
    commands, find = [], importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "sweep_jax" else find(name))
    monkeypatch.setattr(subprocess, "run", lambda command, check: commands.append(command))
    exec(code_of(path.stem)[0], {})
    assert commands[0][-2:] == [f"jax=={jax.__version__}", f"jaxlib=={jax.lib.__version__}"]
    assert path.stem in EXPECTED


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_each_notebook_runs_and_shows_what_it_says(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    found = {"__name__": "__main__"}
    for cell in code_of(name):
        exec(cell, found)
    assert EXPECTED[name](found)
