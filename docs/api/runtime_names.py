"""Tells the API reference what reading the source cannot: lazy imports, and docstrings made at run time."""

import importlib
import inspect
import logging
from typing import Any

import griffe


class Refusal(logging.Handler):
    """Fails the build on a faulty docstring, which Zensical only prints, even with `--strict`."""

    def emit(self, record: logging.LogRecord) -> None:
        raise ValueError(record.getMessage())


logging.getLogger("mkdocs.plugins.griffe").addHandler(Refusal(logging.WARNING))


class RuntimeNames(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, loader: griffe.GriffeLoader, **_: Any) -> None:
        if pkg.path != "fit_jax" and "fit_jax" not in loader.modules_collection:
            loader.load("fit_jax")  # It holds the estimators' base class.
        package = importlib.import_module(pkg.path)
        for name in getattr(package, "__all__", ()):
            value = getattr(package, name)
            pkg.set_member(name, griffe.Alias(name, f"{value.__module__}.{value.__name__}"))
            if inspect.isclass(value):
                _complete(pkg[name].final_target, value, loader)


def _complete(documented: griffe.Class, actual: type, loader: griffe.GriffeLoader) -> None:
    """Fills in the docstrings and defaults that a class computes."""
    parts = [(documented, actual)]
    for name, member in list(documented.members.items()):
        if member.is_attribute and inspect.isfunction(vars(actual).get(name)):
            documented.del_member(name)  # It names a base class's method, which is then listed as inherited.
        elif member.is_function and not name.startswith("_"):
            parts.append((member, getattr(actual, name)))
    parser = {"parser": loader.docstring_parser, "parser_options": loader.docstring_options}
    for part, value in parts:
        if not part.has_docstring and value.__doc__:
            part.docstring = griffe.Docstring(value.__doc__, parent=part, **parser)
    for parameter in documented.parameters:
        if isinstance(parameter.default, griffe.ExprName):
            parameter.default = repr(inspect.signature(actual).parameters[parameter.name].default)
