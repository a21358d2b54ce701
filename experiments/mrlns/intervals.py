"""The methods' intervals, and the ties among them, as tables and as sentences."""

from collections.abc import Mapping

import numpy as np

from experiments.harness.study import ReportTable
from experiments.harness.summary import frame
from fit_jax.metric import Metric, score_text
from mrlns_jax.audit.intervals import MIN_UNITS, Estimate

_CAPTION = (
    "Each 95% interval covers the sampling of the test {unit}, by a jackknife, and of the seeds. It does not "
    "cover that of the training rows, and is not corrected for the number of comparisons."
)


def tables(estimates: Mapping[str, Estimate], leader: str, unit: str) -> list[ReportTable]:
    """Returns each method's scores with their intervals, and the leader's differences from the others."""
    metrics = estimates[leader].by_seed.columns
    own = [{"method": name} | {m: each.cell(m) for m in metrics} for name, each in estimates.items()]
    differences = [
        {"difference": f"{leader} − {name}"}
        | {m: estimates[leader].minus(each).difference_cell(m) for m in metrics}
        for name, each in estimates.items()
        if name != leader
    ]
    found = [
        ReportTable("Test rows, with intervals", frame(own), _CAPTION.format(unit=unit)),
        ReportTable(
            "Test rows: paired differences, with intervals",
            frame(differences),
            "A tie is an interval that includes zero.",
        ),
    ]
    return [table for table in found if not table.cells.empty]


def score(estimate: Estimate, name: str, metric: Metric) -> str:
    """Returns the words for a test score, as in "a test accuracy of 0.9, where chance is 0.5"."""
    mean, low, high = estimate.bounded(name)
    words = f"a test {metric.title.lower()} of {score_text(mean)}"
    if not np.isnan(low):
        words += f" (95% interval {score_text(low)} to {score_text(high)})"
    return words if metric.chance is None else f"{words}, where chance is {score_text(metric.chance)}"


def comparison(
    estimates: Mapping[str, Estimate], leader: str, metric: str, lower_is_better: bool, unit: str
) -> list[str]:
    """Returns a sentence on which methods the leader beats on the test rows, unless it is the only one."""
    own = estimates[leader]
    if len(own.by_block) < MIN_UNITS:
        return [f"There are too few test {unit} to tell one method from another."]
    outcomes: dict[int, list[str]] = {1: [], 0: [], -1: []}
    for name in (name for name in estimates if name != leader):
        outcomes[own.minus(estimates[name]).sign(metric) * (-1 if lower_is_better else 1)].append(name)
    verbs = {1: "beats", 0: "ties with", -1: "loses to"}
    found = "; ".join(f"it {verbs[sign]} {_listed(names)}" for sign, names in outcomes.items() if names)
    return [f"Allowing for the noise over the test {unit} and the seeds, {found}."] if found else []


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
