"""The metrics of a trained model without each modality, which number them from 1, and their tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from experiments.harness.study import ReportTable
from experiments.harness.summary import frame, spread
from mrlns_jax.audit.ablations import ABLATIONS, COMPONENTS

_DELTAS = {"least δ": "min", "5%": "p05", "median": "median", "95%": "p95"}
_CAPTION = (
    "On test rows. A removed modality is absent for mrlns_plus and late, and is otherwise replaced by what "
    "the others predict of it. A shuffled one is another row's, and one left alone has all others removed. "
    "This describes each trained model: one trained without a modality may do better, so the verdicts do "
    "not rest on it."
)
_COMPLEMENTS = (
    "On test rows. The PNS is how much more often a head is right from the code R than from its "
    "complement C, with Tian and Pearl's bounds. δ is ‖R − C‖₂, which MRLNS assumes to stay above zero. "
    "The complement is trained to be wrong, so a high PNS shows that training worked, not that the code "
    "is a cause."
)


def metrics(figures: Mapping[str, Any], metric: str) -> dict[str, float]:
    """Names the figures of `ablations` as `results.csv` does."""
    named = {f"{metric}_removed_all": figures["none"]}
    for name in list(figures)[2:]:
        prefix = f"{metric}_{name}" if name in ABLATIONS else name
        named |= {f"{prefix}_{number}": float(value) for number, value in enumerate(figures[name], start=1)}
    return named


def mean_ablations(results: pd.DataFrame, names: Sequence[str], metric: str) -> pd.DataFrame | None:
    """Returns the runs' mean scores as an estimator's `audit` lays them out, if the results have them."""
    means = results.groupby("metric").value.mean()
    if f"{metric}_removed_all" not in means:
        return None
    numbers = range(1, len(names) + 1)
    columns = {kind: [means[f"{metric}_{kind}_{number}"] for number in numbers] for kind in ABLATIONS}
    return pd.DataFrame({"all": means[metric], "none": means[f"{metric}_removed_all"], **columns}, names)


def tables(results: pd.DataFrame, names: Sequence[str], metric: str, title: str) -> list[ReportTable]:
    """`metric` is the name of the score in `results.csv`, and `title` is what the reader sees."""
    ablations, complements = [], []
    for (setting, method), rows in results.groupby(["setting", "method"], sort=False):
        runs = rows.pivot(index="seed", columns="metric", values="value")
        means = runs.mean()
        for number, name in enumerate(names if f"{metric}_removed_all" in runs else (), start=1):
            line = {"setting": setting, "method": method, "modality": name}
            ablations.append(
                line
                | {"all": spread(runs[metric]), "none": spread(runs[f"{metric}_removed_all"])}
                | {kind: spread(runs[f"{metric}_{kind}_{number}"]) for kind in ABLATIONS}
            )
            for component in COMPONENTS if "pns_invariant_1" in runs else ():
                own = means.rename(lambda key, end=f"_{component}_{number}": key.removesuffix(end))
                complements.append(
                    line
                    | {"code": component, "PNS": spread(runs[f"pns_{component}_{number}"])}
                    | {"bounds": f"{own.pns_lower:.3f} to {own.pns_upper:.3f}"}
                    | {title: f"{own[f'delta_{key}']:.2f}" for title, key in _DELTAS.items()}
                )
    found = [
        ReportTable(
            f"Each trained model's {title.lower()} without each modality", frame(ablations), _CAPTION
        ),
        ReportTable("The codes against their complements", frame(complements), _COMPLEMENTS),
    ]
    return [table for table in found if not table.cells.empty]
