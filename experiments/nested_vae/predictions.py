"""`--mode=predict` of the `custom` experiment: the codes of new rows, or their corrected columns."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.nested_vae.columns import domain_columns, kept_columns, numbered_domains
from experiments.nested_vae.settings import CustomPairOptions
from experiments.readers.gathered import gathered, new_rows, open_to_train
from experiments.readers.paths import require
from experiments.readers.wanted import whole_of
from fit_jax.data.forms import NamedMatrix
from fit_jax.fitted import Fitted
from nested_vae_jax.inputs import corrected, matrices, registry


class _Applied(NamedTuple):
    """`corrected` is None unless it was asked for. It has the `columns`, if those have names."""

    ids: np.ndarray
    codes: np.ndarray
    corrected: Any
    columns: Sequence[str]


def _is_h5ad(options: CustomPairOptions) -> bool:
    return Path(options.data).suffix.casefold() == ".h5ad"


def _with_domains(
    options: CustomPairOptions, fitted: Fitted, values: Any
) -> tuple[Fitted, np.ndarray | None]:
    """Reads the rows' domains if the data has them, and maps any new ones onto those that the model knows."""
    domain = fitted.notes.get("domain_columns", [])
    if not domain or fitted.model.correction(fitted.weights) is None:
        return fitted, None
    keep = fitted.notes["kept_columns"]
    source = open_to_train(options, [*domain, *keep], [])
    if not all(source.holds(name) or source.holds(whole_of(name)) for name in domain):
        return fitted, None
    numbers, names = numbered_domains(domain_columns(source, domain))
    if new := [name for name in names if name not in registry.known_names(fitted)]:
        table = kept_columns(source, keep) if keep and all(map(source.holds, keep)) else None
        fitted = registry.extended(fitted, values, numbers, names, table)
        warnings.warn(
            f"These domains are new, so their offsets come from their rows: {', '.join(new)}.", stacklevel=1
        )
    return fitted, registry.Registry.of(fitted).numbers(numbers, names)


def _applied(options: CustomPairOptions, fitted: Fitted) -> _Applied:
    ((name, layout),) = fitted.layouts.items()
    columns = wanted = layout.get("columns", [])
    if _is_h5ad(options) and wanted and (source := open_to_train(options, [], [name])).holds(name):
        ((_, values, own),), ids = gathered(source, {}, "inputs", {name: None})[1], source.ids()
        columns = own.get("columns", wanted)
        table = (
            values
            if isinstance(values, pd.DataFrame)
            else NamedMatrix(values, pd.Index(ids), pd.Index(columns))
        )
        values = matrices.with_genes(table, wanted)
    else:
        ids, found = new_rows(options, fitted, "inputs")
        table = values = found[name]
    registry.check_scale(fitted, values)
    fitted, domains = _with_domains(options, fitted, values)
    (x,) = fitted.encode({name: values}).values
    codes, cleaned = fitted.model.codes_in(fitted.weights, x, np.arange(len(x)), domains), None
    if options.corrected:
        try:
            corrected.correction_of(fitted)
        except ValueError as error:
            raise UserError(f"--corrected: {error}") from error
        cleaned = corrected.merged(table, corrected.corrected_values(fitted, values, domains), wanted, fitted)
    return _Applied(ids, codes, cleaned, columns)


def _as_table(options: CustomPairOptions, fitted: Fitted, applied: _Applied) -> pd.DataFrame:
    if not options.corrected:
        return pd.DataFrame(applied.codes).add_prefix("code_")
    if isinstance(applied.corrected, pd.DataFrame):
        return applied.corrected.reset_index(drop=True)
    table = pd.DataFrame(
        applied.corrected.reshape(len(applied.ids), -1), columns=list(applied.columns) or None
    )
    return table if applied.columns else table.add_prefix(f"{next(iter(fitted.layouts))}_")


def predict(options: CustomPairOptions, fitted: Fitted) -> pd.DataFrame:
    table = _as_table(options, fitted, applied := _applied(options, fitted))
    return pd.concat([pd.DataFrame({"id": applied.ids}), table.drop(columns="id", errors="ignore")], axis=1)


def predict_cells(options: CustomPairOptions, fitted: Fitted) -> Any:
    """Returns an AnnData object with the codes in `obsm["X_nested"]`. That of `--data` keeps all else."""
    require("anndata", "anndata", Path("--output"))
    import anndata

    applied, name = _applied(options, fitted), next(iter(fitted.layouts))
    cells = anndata.read_h5ad(options.data) if _is_h5ad(options) else None
    if cells is not None and name in ("x", *cells.layers, *cells.obsm):
        if options.corrected:
            cells = corrected.like(cells, applied.corrected, None if name == "x" else name)
    else:
        table = _as_table(options, fitted, applied).set_axis(pd.Index(applied.ids).astype(str))
        numbers = table.select_dtypes("number")
        cells = anndata.AnnData(numbers, table.drop(columns=numbers.columns).astype(str))
    cells.obsm["X_nested"] = applied.codes
    return cells
