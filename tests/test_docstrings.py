"""Runs the examples in the libraries' docstrings."""

import doctest
import importlib.util
import pkgutil
import re

import pytest

NEEDS_PYTORCH = "fit_jax.data.encoders.networks"
TRAINS = re.compile(r"\.(fit\w*|train)\(|\baudit_\w+\(")


def examples():
    for package in map(importlib.import_module, ("fit_jax", "mrlns_jax", "nested_vae_jax", "sweep_jax")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name == NEEDS_PYTORCH and not importlib.util.find_spec("torch"):
                continue
            for test in doctest.DocTestFinder().find(importlib.import_module(module.name)):
                if source := "".join(example.source for example in test.examples):
                    marks = [pytest.mark.slow] if TRAINS.search(source) else []
                    yield pytest.param(test, id=test.name, marks=marks)


@pytest.mark.parametrize("example", list(examples()))
def test_each_example_prints_what_its_docstring_says(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert not outcome.failed, "".join(report)
