"""From tidy results to tables of text: means, spreads and paired differences."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from experiments.harness.selection import choices_of
from experiments.harness.study import ReportTable, Study, setting_name
from fit_jax.metric import Metric, interval_text, number, rounded

LEGEND = (
    "Figures with ± are the mean and the standard deviation over n seeds. Unless a table says otherwise, "
    "differences are paired by seed, with a 95% t interval that is not corrected for how many there are. "
    "↑ marks a metric for which higher is better, and ↓ one for which lower is."
)


def spread(values: pd.Series) -> str:
    """A cell: the mean of the defined values, and their standard deviation if there are several."""
    defined = values.dropna()
    return (
        rounded(defined.mean())
        + (
            f" ± {rounded(defined.std(), max(abs(defined.mean()), defined.std()))}"
            if len(defined) > 1
            else ""
        )
        + (f" (n = {len(defined)})" if 0 < len(defined) < len(values) else "")
    )


def paired_interval(differences: np.ndarray) -> tuple[float, float]:
    """The 95% t interval of the mean of two or more differences."""
    half = stats.t.ppf(0.975, len(differences) - 1) * differences.std(ddof=1) / np.sqrt(len(differences))
    return differences.mean() - half, differences.mean() + half


def tables(study: Study, results: pd.DataFrame) -> list[ReportTable]:
    """For each table that the study names: the figures, their differences, and if pooled each fold's."""
    found = []
    pooled = study.pooled and len(study.folds) > 1
    for title, wanted in study.tables.items():
        rows = results[results.metric.isin(wanted)]
        if rows.empty:
            continue
        main = _by_run(_pooled(study, rows) if pooled else rows, wanted)
        found.append(
            ReportTable(
                f"{title}, mean of {len(study.folds)} folds" if pooled else title, _figures(study, main)
            )
        )
        found.append(ReportTable(f"{title}: paired differences", _differences(study, main)))
        if pooled:
            per_fold = rows[~rows.setting.isin(map(setting_name, study.settings.grid()))]
            found.append(ReportTable(f"{title}, by fold", _figures(study, _by_run(per_fold, wanted))))
    return [table for table in found if not table.cells.empty]


def metrics_table(metrics: Mapping[str, Metric], results: pd.DataFrame) -> list[ReportTable]:
    """Returns the table that links each title to its name in `results.csv`, its direction and chance."""
    scored = set(results.metric)
    lines = [
        {"metric": metric.title, "name in results.csv": name, "better": metric.better or "neither"}
        | {"chance": "" if metric.chance is None else number(metric.chance)}
        for name, metric in metrics.items()
        if name in scored and not (name.startswith("valid_") and name.removeprefix("valid_") in scored)
    ]
    caption = "In results.csv, the name of a score on the validation rows starts with valid_."
    return [ReportTable("What the metrics are", pd.DataFrame(lines), caption)] if lines else []


def _pooled(study: Study, rows: pd.DataFrame) -> pd.DataFrame:
    """Means over the folds. A seed that lacks a fold is left out, as folds differ in difficulty."""
    per_fold = rows.setting.isin([case.setting for case in study.cases("")])
    groups = rows.assign(setting=choices_of(study, rows))[per_fold].groupby(
        ["method", "seed", "setting", "metric"], sort=False
    )
    means = groups.value.mean()[groups.size() == len(study.folds)]
    return pd.concat([means.reset_index(), rows[~per_fold]])


def _by_run(rows: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A row per setting, method and seed, in the order of the results, and a column per metric."""
    keys = ["setting", "method", "seed"]
    wide = rows.pivot(index=keys, columns="metric", values="value")
    order = rows[keys].drop_duplicates().sort_values("setting", key=lambda s: s.factorize()[0], kind="stable")
    return wide.reindex(pd.MultiIndex.from_frame(order), columns=[m for m in metrics if m in wide])


def _figures(study: Study, by_run: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for (setting, method), runs in by_run.groupby(["setting", "method"], sort=False):
        line = {"setting": setting, "method": method, "n": str(len(runs))}
        for metric in runs:
            paper = study.published.get((method, setting, metric))
            line[metric] = spread(runs[metric]) + ("" if paper is None else f" (published {paper:.3f}†)")
        lines.append(line)
    return frame(lines)


def _differences(study: Study, by_run: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for setting, runs in by_run.groupby("setting", sort=False):
        runs = runs.droplevel("setting")
        for method, control in study.comparisons():
            if {method, control} <= set(runs.index.unique("method")):
                paired = (runs.loc[method] - runs.loc[control]).dropna(how="all")
                cells = {metric: _difference(paired[metric].dropna().to_numpy()) for metric in paired}
                lines.append(
                    {"setting": setting, "difference": f"{method} − {control}", "n": str(len(paired))} | cells
                )
    return frame(lines)


def _difference(values: np.ndarray) -> str:
    if len(values) < 2:
        return rounded(values[0], sign="+") if len(values) else "undefined"
    return interval_text(values.mean(), *paired_interval(values), "+")


def frame(lines: list[dict[str, str]]) -> pd.DataFrame:
    cells = pd.DataFrame(lines)
    return cells.drop(columns="setting") if "setting" in cells and (cells.setting == "all").all() else cells
