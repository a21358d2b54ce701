"""The audit's metrics, which number the modalities from 1, and its tables."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from experiments.harness.study import Table
from experiments.harness.summary import frame, spread
from mrlns_jax.audit import COMPONENTS, Ablations

_KINDS = ("removed", "shuffled", "alone")
_SHARE = 0.1  # of the gain over knowing nothing
_ABLATIONS = (
    "On test rows. A removed modality is replaced by its mean, a shuffled one by another row's, and one left "
    "alone has all others removed. Of the model's gain over having none, a needed modality loses more than a "
    "tenth when removed, and one that is enough keeps nine tenths alone. This describes the trained model: a "
    "model trained without a modality may do better."
)
_COMPLEMENTS = (
    "On test rows. The PNS is how much more often a head is right from the code R than from its "
    "complement C, with Tian and Pearl's bounds. δ is ‖R − C‖₂, which MRLNS assumes to stay above zero. "
    "The complement is trained to be wrong, so a high PNS shows that training worked, not that the code "
    "is a cause."
)


def ablation_metrics(
    outputs: Ablations, metric: str, score: Callable[[np.ndarray], float]
) -> dict[str, float]:
    return {f"{metric}_removed_all": score(outputs.nothing)} | {
        f"{metric}_{kind}_{number}": score(each)
        for kind in _KINDS
        for number, each in enumerate(getattr(outputs, kind), start=1)
    }


def complement_metrics(figures: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {
        f"{name}_{COMPONENTS[component]}_{modality + 1}": float(value)
        for name, values in figures.items()
        for (component, modality), value in np.ndenumerate(values)
    }


def _roles(means: pd.Series, metric: str, number: int, lower_is_better: bool) -> tuple[bool, bool]:
    """Whether a modality is needed, and enough. It is neither where the model gains nothing."""
    gain = means[metric] - means[f"{metric}_removed_all"]
    if not (gain < 0 if lower_is_better else gain > 0):
        return False, False
    removed, alone = ((means[metric] - means[f"{metric}_{kind}_{number}"]) / gain for kind in _KINDS[::2])
    return removed > _SHARE, alone <= _SHARE


def _verdict(needed: bool, enough: bool) -> str:
    return f"{'needed' if needed else 'not needed'}, {'enough' if enough else 'not enough'}"


def finding(results: pd.DataFrame, names: Sequence[str], metric: str, lower_is_better: bool) -> str:
    means = results.groupby("metric").value.mean()
    roles = {
        name: _roles(means, metric, number, lower_is_better) for number, name in enumerate(names, start=1)
    }
    needed, enough = ([f"'{name}'" for name in names if roles[name][kind]] for kind in range(2))
    return (
        f"By the audit, it needs {' and '.join(needed) or 'no single modality'}, and "
        f"{' or '.join(enough) or 'none'} would be enough alone."
    )


def tables(results: pd.DataFrame, names: Sequence[str], metric: str, lower_is_better: bool) -> list[Table]:
    ablations, complements = [], []
    for (setting, method), rows in results.groupby(["setting", "method"], sort=False):
        runs = rows.pivot(index="seed", columns="metric", values="value")
        means = runs.mean()
        for number, name in enumerate(names, start=1):
            line = {"setting": setting, "method": method, "modality": name}
            ablations.append(
                line
                | {"all": spread(runs[metric]), "none": spread(runs[f"{metric}_removed_all"])}
                | {kind: spread(runs[f"{metric}_{kind}_{number}"]) for kind in _KINDS}
                | {"verdict": _verdict(*_roles(means, metric, number, lower_is_better))}
            )
            for component in COMPONENTS if "pns_invariant_1" in runs else ():
                own = means.rename(lambda key, end=f"_{component}_{number}": key.removesuffix(end))
                complements.append(
                    line
                    | {"code": component, "PNS": spread(runs[f"pns_{component}_{number}"])}
                    | {"bounds": f"{own.pns_lower:.3f} to {own.pns_upper:.3f}"}
                    | {
                        title: f"{own[f'delta_{key}']:.2f}"
                        for title, key in {
                            "least δ": "min",
                            "5%": "p05",
                            "median": "median",
                            "95%": "p95",
                        }.items()
                    }
                )
    found = [
        Table(f"Audit: {metric} without each modality", frame(ablations), _ABLATIONS),
        Table("Audit: necessity and sufficiency", frame(complements), _COMPLEMENTS),
    ]
    return [table for table in found if not table.cells.empty]
