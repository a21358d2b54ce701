"""The methods' intervals, and the ties among them, as tables and as a sentence."""

from collections.abc import Mapping, Sequence

from experiments.harness.study import Table
from experiments.harness.summary import frame
from mrlns_jax.audit.intervals import FEWEST_UNITS, Estimate

_CAPTION = (
    "Each 95% interval covers the sampling of the test {unit}, by a jackknife, and of the seeds. It does not "
    "cover that of the training rows, and is not corrected for the number of comparisons."
)


def tables(estimates: Mapping[str, Estimate], leader: str, metrics: Sequence[str], unit: str) -> list[Table]:
    """Returns each method's scores with their intervals, and the leader's differences from the others."""
    own = [{"method": name} | {m: each.cell(m) for m in metrics} for name, each in estimates.items()]
    differences = [
        {"difference": f"{leader} − {name}"}
        | {m: estimates[leader].minus(each).difference_cell(m) for m in metrics}
        for name, each in estimates.items()
        if name != leader
    ]
    found = [
        Table("Test rows, with intervals", frame(own), _CAPTION.format(unit=unit)),
        Table(
            "Test rows: paired differences", frame(differences), "A tie is an interval that includes zero."
        ),
    ]
    return [table for table in found if not table.cells.empty]


def comparison(
    estimates: Mapping[str, Estimate], leader: str, metric: str, lower_is_better: bool, unit: str
) -> str:
    """Returns sentences on which methods the leader beats on the test rows, and which it does not."""
    own = estimates[leader]
    opening = f"{leader} has a test {metric} of {own.cell(metric)}."
    if len(own.by_block) < FEWEST_UNITS:
        return f"{opening} There are too few test {unit} to tell one method from another."
    outcomes: dict[int, list[str]] = {1: [], 0: [], -1: []}
    for name in (name for name in estimates if name != leader):
        outcomes[own.minus(estimates[name]).sign(metric) * (-1 if lower_is_better else 1)].append(name)
    verbs = {1: "beats", 0: "ties with", -1: "loses to"}
    found = "; ".join(f"it {verbs[sign]} {', '.join(names)}" for sign, names in outcomes.items() if names)
    return f"{opening} By 95% intervals over the test {unit} and the seeds, {found}." if found else opening
