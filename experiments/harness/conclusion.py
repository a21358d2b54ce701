"""The sentences that a report opens with: which method leads, by how much, and whether that is noise."""

import pandas as pd

from experiments.harness.selection import choices_of, ranking
from experiments.harness.study import Study
from experiments.harness.summary import paired_interval, spread


def label(method: str, choice: str) -> str:
    return method if choice == "all" else f"{method} with {choice.replace(';', ', ')}"


def _lead(leader: pd.Series, second: pd.Series, name: str) -> str:
    differences = (leader - second).dropna().to_numpy()
    if len(differences) < 2:
        return f"The next is {name}, at {spread(second)}. One seed cannot tell whether they differ."
    if abs(differences.mean()) < 0.0005:
        return f"It ties with {name}."
    low, high = paired_interval(differences)
    verdict = "which is within the noise of the seeds" if low <= 0 <= high else "which the seeds agree on"
    return (
        f"The next is {name}, at {spread(second)}: a difference of {differences.mean():+.3f} "
        f"[{low:+.3f}, {high:+.3f}], {verdict}."
    )


def conclusion(study: Study, results: pd.DataFrame) -> list[str]:
    """Settings are chosen on validation data or not at all."""
    metric = study.criterion[0]
    validated, tested = ((results.metric == name).any() for name in (f"valid_{metric}", metric))
    if not validated and len(study.settings.grid()) > 1:
        return (
            ["No setting is picked, as these are test scores. Pick one with --score_on=valid."]
            if tested
            else []
        )
    order = ranking(study, results, "valid_" if validated else "")
    if order.empty:
        return []
    shown, choices = metric if tested else f"valid_{metric}", choices_of(study, results)
    runs = [results[(results.method == row.method) & (choices == row.choice)] for row in order.itertuples()]
    by_seed = [rows[rows.metric == shown].groupby("seed").value.mean() for rows in runs]
    names = list(map(label, order.method, order.choice))
    where = "validation data" if validated else "test data"
    opening = (
        f"{names[0]} does best on {where}. Its"
        if len(order) > 1 or names[0] != order.method.iloc[0]
        else f"{names[0]}'s"
    )
    sentences = [f"{opening} {'test' if tested else 'validation'} {metric} is {spread(by_seed[0])}."]
    sentences += [_lead(by_seed[0], by_seed[1], names[1])] if len(order) > 1 else []
    if len(order) > 1 and len(study.settings.grid()) > 1:
        sentences.append(f"Each method's best setting on validation data: {'; '.join(names)}.")
    return sentences + study.findings(runs[0])
