import ast
import collections
import graphlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mrlns_jax
import nested_vae_jax

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "experiments": {"mrlns_jax", "nested_vae_jax", "fit_jax", "sweep_jax"},
    "mrlns_jax": {"fit_jax", "sweep_jax"},
    "nested_vae_jax": {"fit_jax", "sweep_jax"},
    "fit_jax": {"sweep_jax"},
    "sweep_jax": set(),
}


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {
    module_name(path): list(ast.walk(ast.parse(path.read_bytes())))
    for package in MAY_IMPORT
    for path in (ROOT / package).rglob("*.py")
}


def imports(module):
    """Our modules that this one imports, also inside functions and for annotations."""
    for node in SOURCES[module]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in SOURCES)
        elif isinstance(node, ast.ImportFrom):
            named = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from {name if name in SOURCES else node.module for name in named} & SOURCES.keys()


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    names = (name for module in SOURCES if module.partition(".")[0] == package for name in imports(module))
    assert {name.partition(".")[0] for name in names} <= MAY_IMPORT[package] | {package}


def test_no_modules_import_each_other_in_a_cycle():
    graph = {module: set(imports(module)) for module in SOURCES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(SOURCES)


def test_a_class_name_has_one_meaning():
    classes = (
        node for module, *_ in SOURCES.values() for node in module.body if isinstance(node, ast.ClassDef)
    )
    counts = collections.Counter(node.name for node in classes if not node.name.startswith("_"))
    assert not [name for name, count in counts.items() if count > 1]


def test_importing_the_losses_loads_little_and_changes_no_setting():
    program = (
        "import sys, jax; before = dict(jax.config.values); import mrlns_jax, nested_vae_jax;"
        "heavy = {'flax', 'sklearn', 'orbax', 'pandas', 'matplotlib'};"
        "print(before == jax.config.values, heavy & set(sys.modules))"
    )
    assert call(sys.executable, "-c", program) == "True set()\n"


@pytest.mark.parametrize("package", [mrlns_jax, nested_vae_jax])
def test_every_public_name_loads_and_is_documented(package):
    manual = (ROOT / "docs" / "python.md").read_text("utf-8")
    for name in package.__all__:
        assert getattr(package, name).__doc__
        assert f"`{name}" in manual


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout(source, tmp_path):
    copy, site, project = tmp_path / "copy", tmp_path / "site", tmp_path / "project"
    for package in MAY_IMPORT:
        shutil.copytree(ROOT / package, copy / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", copy)
        requirement = next((copy / "dist").glob("*.whl"))
    else:
        for arguments in (["init"], ["add", "."], ["commit", "--message=copy", "--no-gpg-sign"]):
            call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        requirement,
    )
    shutil.rmtree(copy)

    (project / "experiments").mkdir(parents=True)
    (project / "experiments" / "mine.py").write_text("NAME = 'mine'")
    (project / "blocked").mkdir()
    (project / "blocked" / "sitecustomize.py").write_text("import sys; sys.modules['umap'] = None")
    options = {"cwd": project, "env": os.environ | {"PYTHONPATH": f"{site}{os.pathsep}blocked"}}
    program = "import experiments.mine as m, experiments.mrlns as ours; print(m.NAME, ours.__file__)"
    assert call(sys.executable, "-c", program, **options).startswith(f"mine {site}")
    (project / "experiments" / "__init__.py").touch()
    assert call(sys.executable, "-c", "from experiments.mine import NAME; print(NAME)", **options) == "mine\n"
    for binary, flags in {
        "mrlns": "--experiment=synthetic --methods=net --s=0 --train_rows=64 --test_rows=16",
        "nested-vae": "--experiment=rotated_mnist --methods=beta_vae --per_class=2",
    }.items():
        call(site / "bin" / binary, *flags.split(), "--seeds=1", "--epochs=1", "--hidden=4", **options)
    assert len(list(project.glob("runs/*/report.html"))) == 2
