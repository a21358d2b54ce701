"""Chooses settings and runs on validation data."""

import pandas as pd

from experiments.harness.study import Study, Trained, setting_name


def choices_of(study: Study, results: pd.DataFrame) -> pd.Series:
    """Returns each row's setting without its fold."""
    names = {case.setting: setting_name(case.swept) for case in study.cases("")}
    return results.setting.map(lambda setting: names.get(setting, setting))


def _scores(study: Study, results: pd.DataFrame, prefix: str = "valid_") -> pd.DataFrame:
    """Returns a row per run that has the criterion, with its swept `choice`. A lower `cost` is better."""
    name, lower_is_better = study.criterion
    runs = results[results.metric == prefix + name].dropna()
    return runs.assign(choice=choices_of(study, runs), cost=runs.value * (1 if lower_is_better else -1))


def ranking(study: Study, results: pd.DataFrame, prefix: str = "valid_") -> pd.DataFrame:
    """Returns each method at its best swept setting, the best first, by the mean over seeds and folds.

    A setting at which some runs diverged comes after those at which none did.
    """
    groups = _scores(study, results, prefix).groupby(["method", "choice"], sort=False)
    means = groups.agg(cost=("cost", "mean"), runs=("value", "size")).reset_index()
    return means.sort_values(["runs", "cost"], ascending=[False, True], kind="stable").drop_duplicates(
        "method"
    )


def best_runs(study: Study, results: pd.DataFrame, finished: dict[str, list[Trained]]) -> list[Trained]:
    """Returns, for each method of the `ranking` that `--methods` names, the best run at its setting.

    The controls come last.
    """
    results = results[results.method.isin(study.options.methods)]
    scores = _scores(study, results).sort_values("cost", kind="stable")
    chosen = ranking(study, results)[["method", "choice"]].merge(scores).drop_duplicates("method")
    runs = {
        (case.method, case.seed, case.setting): (case, run)
        for each in finished.values()
        for case, run in each
    }
    best = [runs[key] for key in zip(chosen.method, chosen.seed, chosen.setting, strict=True)]
    return sorted(best, key=lambda run: study.is_control(run[0].method))
