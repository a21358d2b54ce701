"""`--mode=predict`: applies a run folder's model to new rows, and writes a row for each."""

import importlib
import pkgutil
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from experiments.harness import flags
from experiments.harness.errors import UserError, as_user_error, choices
from experiments.harness.folder import RunFolder
from experiments.harness.settings import Binary
from fit_jax.fitted import Fitted
from sweep_jax.files import replacing

# What a spreadsheet would run. A sign before a plain word is harmless, and many video ids start with one.
_FORMULA = re.compile(r"[=@\t\r].*|[+-](?![\w$.\[\]-]*$).*", re.DOTALL)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _holds(source: str, file: Path) -> bool:
    """Returns whether the file is one of those that `--data` names, or lies in a folder that it names."""
    paths = [Path(part) for part in (source, *source.split(",")) if part and file.exists()]
    inputs = (own for path in paths for own in (path.rglob("*") if path.is_dir() else [path]))
    return any(own.exists() and own.samefile(file) for own in inputs)


def _write_cells(cells: Any, file: BinaryIO) -> None:
    """anndata writes to a path, so the file is made elsewhere first."""
    with tempfile.TemporaryDirectory() as folder:
        cells.write_h5ad(path := Path(folder, "cells.h5ad"))
        with path.open("rb") as written:
            shutil.copyfileobj(written, file)


def predict(binary: Binary, command: flags.Command, folder: RunFolder) -> str:
    """Returns a sentence on what it did."""
    given, output = dict(command.given), command.output
    wanted = given.pop("methods", "").strip().casefold()
    settings = folder.settings_to_evaluate(binary, given, "predict")
    predictor = binary.experiments[settings.experiment].predictor
    if predictor is None:
        raise UserError(f"--mode=predict does not apply to --experiment={settings.experiment}.")
    # The module of a predictor may also have `predict_cells`, which returns an AnnData object.
    of_cells = getattr(importlib.import_module(predictor.partition(":")[0]), "predict_cells", None)
    suffixes = [".csv", ".tsv", *([".h5ad"] if of_cells else []), ".npz"]
    if "data" not in given or output is None or (suffix := output.suffix.casefold()) not in suffixes:
        formats = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise UserError(f"--mode=predict needs the new rows in --data, and a {formats} file in --output.")
    trained_on = folder.settings_to_evaluate(binary, {}, "predict").values
    sources = settings.values["data"], trained_on["data"], trained_on["split"]
    if folder.owns(output) or any(_holds(source, output) for source in filter(None, sources)):
        raise UserError(f"--output would replace {output}, which is in use. Give another name.")
    models = sorted(folder.exported_methods(), key=lambda name: binary.family.models[name].is_control)
    if (method := wanted or models[0]) not in models:
        raise UserError(f"--methods: {folder.path} has no model '{method}'. {choices(method, models)}")
    with as_user_error(f"--data: {settings.values['data']}: "):
        fitted = Fitted.load(folder.model(method), binary.family)
        function = of_cells if of_cells and suffix == ".h5ad" else pkgutil.resolve_name(predictor)
        table = function(settings.options(), fitted)
    with replacing(output) as file:
        if suffix == ".h5ad":
            _write_cells(table, file)
        elif suffix == ".npz":
            np.savez(file, **{name: np.array(column.tolist()) for name, column in table.items()})  # type: ignore[arg-type]
        else:
            separator = "\t" if suffix == ".tsv" else ","
            text = table.select_dtypes(exclude="number").map(_as_text)
            table.assign(**text).to_csv(file, index=False, sep=separator)
    why = "" if wanted or len(models) == 1 else ", which the run chose on validation data"
    return f"Wrote {len(table):,} rows to {output}, from {method}{why}."
