import ast
import importlib.util
import json
import os
import subprocess
import venv
from pathlib import Path

import jax
import nbformat
import pytest
from matplotlib.figure import Figure

FOLDER = Path(__file__).parents[2] / "experiments" / "notebooks"
COLAB = {"jax": "0.7.2", "jaxlib": "0.7.2", "flax": "0.11.2", "optax": "0.2.8", "numpy": "2.1.3"}
COLAB |= {"pandas": "2.2.3", "scikit-learn": "1.6.1", "mlxtend": "0.23.4"}
EXPECTED = {
    "mrlns_own_modalities": lambda found: (
        found["accuracy"] > 0.9 and found["audit"].sufficiency.idxmin() == "noise"
    ),
    "nested_vae_own_pairs": lambda found: (
        found["scores"].code["group_accuracy"] > 0.9
        and found["scores"].code["domain_accuracy"] < 0.5
        and found["paired"].audit(found["both"], found["samples"]).code["retrieval_accuracy"] > 0.9
        and mixing(found["unlabelled"], found["measured"], found["instrument"], found["test"]) > 0.9
    ),
    "losses_in_flax_nnx": lambda found: (
        found["accuracy"]["both halves"] > 0.93
        and found["accuracy"]["top half alone"] > 0.75
        and found["readable"]["digit", "code"] > 0.9
        and found["readable"]["scanner", "code"] < 0.45 < 0.95 < found["readable"]["scanner", "scans"]
    ),
}
PICTURES = {"mrlns_own_modalities": 3, "nested_vae_own_pairs": 4, "losses_in_flax_nnx": 1}


def mixing(model, x, domains, rows):
    return model.audit(x[rows], domains=domains[rows]).code["mixing"]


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
    found, shown = {"__name__": "__main__"}, []
    for cell in code_of(name):
        *statements, last = ast.parse(cell).body
        exec(ast.unparse(statements), found)
        shown.append((eval if isinstance(last, ast.Expr) else exec)(ast.unparse(last), found))
    assert EXPECTED[name](found)
    figures = [value for value in [*shown, found.get("figure")] if isinstance(value, Figure)]
    assert len(figures) == PICTURES[name]
    for index, figure in enumerate(figures):
        figure.savefig(f"{index}.png")


@pytest.mark.slow
def test_the_notebooks_install_and_run_beside_the_packages_that_colab_has(tmp_path):
    """The first notebook installs the project with a real pip, which must leave those packages alone."""
    venv.create(tmp_path / "colab", with_pip=True)
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "XLA_FLAGS")
    }

    def python(*arguments):
        command, shown = [tmp_path / "colab/bin/python", *arguments], environment | {"MPLBACKEND": "Agg"}
        done = subprocess.run(command, cwd=tmp_path, env=shown, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    python("-m", "pip", "install", "pytest", "nbformat", *(f"{name}=={pin}" for name, pin in COLAB.items()))
    for name in EXPECTED:
        code = "\n".join(code_of(name)).replace('"../.."', repr(str(FOLDER.parents[1])))
        python(
            "-c",
            f"{code}\nimport runpy\nassert runpy.run_path({__file__!r})['EXPECTED'][{name!r}](globals())",
        )
    installed = {
        each["name"]: each["version"] for each in json.loads(python("-m", "pip", "list", "--format=json"))
    }
    assert installed.items() >= COLAB.items()
    assert "mrlns-nested-vae" in installed
