"""Which set of modalities to go on paying for."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mrlns_jax.audit import words
from mrlns_jax.audit.calibration import constant_losses
from mrlns_jax.audit.held_out import HeldOut
from mrlns_jax.audit.scorer import HeldOutScorer
from mrlns_jax.audit.search import Subset, cost_of, frontier
from mrlns_jax.audit.subset_models import Predicted
from mrlns_jax.audit.uncertainty import Interval, Measured


def choose_modalities(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    costs: Mapping[str, float] | None = None,
    scoring: Any = None,
    tolerance: float = 0.05,
    modalities: Mapping[str, Any] | None = None,
    groups: Any = None,
    cv: Any = 5,
    random_state: Any = None,
) -> pd.DataFrame:
    """Finds the best set of modalities at each cost, and recommends the cheapest that loses little.

    Choosing among many sets flatters the winner. So each fold is scored with the set that the other folds
    choose at that cost. Up to six modalities, every set is tried. With more, the search adds and removes one
    at a time. A row that has no modality of a set gets a constant prediction.

    Args:
        estimator: One of our estimators, or any scikit-learn classifier or regressor. `mrlns_plus` is fitted
            once, and any other is refitted for each set, as in `audit_modalities`.
        X: A dictionary with an array for each modality, or one table.
        y: The label of each row.
        costs: What each modality costs, by name and in any unit. One that is not named costs 1.
        scoring: A scikit-learn scorer or its name. It scores the held-out predictions of all folds together,
            and must read X only through the estimator. The default is `roc_auc` for two classes, `accuracy`
            for more, and `r2` for regression.
        tolerance: The share that may be lost of what all modalities gain over a constant prediction.
        modalities: If X is one table, a dictionary from each modality's name to its columns. For one of our
            estimators, the default is its own `modalities`.
        groups: The group of each row, such as its patient. A group is never split between folds.
        cv: The number of folds, a scikit-learn splitter, or pairs of training and test row numbers.
        random_state: The seed of the folds, and of an estimator that has no seed of its own.

    Returns:
        A DataFrame with one row for each set that scores noticeably higher than all cheaper ones, cheapest
        first, and last one for all modalities. Its columns are:

        - `modalities`, `cost`: a tuple of names, and the sum of their costs.
        - `score`: the held-out score. As in scikit-learn, higher is better, so an error is negative.
        - `loss`: the score of all modalities minus this one.
        - `score_low`, `score_high`, `loss_low`, `loss_high`: 95% confidence intervals.
        - `within_tolerance`: whether the set is shown to lose less than `tolerance`, or shown to lose more.
          It is a missing value if the rows cannot tell.
        - `recommended`: true in one row. That is the cheapest set within the tolerance that clearly beats a
          constant and that no dearer set clearly beats by the tolerance, or else all modalities.
        - `summary`: a sentence on keeping this set.
        - `metric`, `chance`: the name of the metric, and the score of a constant prediction.

    Examples:
        >>> import numpy as np
        >>> from sklearn.linear_model import LinearRegression
        >>> from mrlns_jax import choose_modalities
        >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 500, 1))
        >>> X, y = {"a": a, "b": b, "scan": a + b}, (a + b + 0.5 * noise)[:, 0]
        >>> sets = choose_modalities(LinearRegression(), X, y, costs={"scan": 10}, random_state=0)
        >>> sets.modalities[sets.recommended].item()
        ('a', 'b')
    """
    return chosen(HeldOut(estimator, X, y, modalities, groups, cv, random_state), costs, scoring, tolerance)


def checked_costs(costs: Any, names: Sequence[str]) -> dict[str, float]:
    """Returns the cost of every modality."""
    if not (costs is None or isinstance(costs, Mapping | pd.Series)):
        raise ValueError(f"costs must be a dictionary from the modalities' names to numbers, not {costs!r}.")
    given = {} if costs is None else {str(name): cost for name, cost in costs.items()}
    for name, cost in given.items():
        if name not in names:
            raise ValueError(f"costs names '{name}', but the modalities are {', '.join(names)}.")
        if not (isinstance(cost, numbers.Real) and 0 <= float(cost) < np.inf):
            raise ValueError(f"The cost of '{name}' must be a number from 0 up, not {cost!r}.")
    return {name: float(given.get(name, 1)) for name in names}


def chosen(data: HeldOut, costs: Any = None, scoring: Any = None, tolerance: float = 0.05) -> pd.DataFrame:
    """Returns the table of `choose_modalities`. Nothing is fitted before the arguments are checked."""
    if not (isinstance(tolerance, numbers.Real) and 0 <= tolerance < 1):
        raise ValueError(f"tolerance is a share, so it must be from 0 to below 1, not {tolerance!r}.")
    prices, scorer = checked_costs(costs, data.names), HeldOutScorer(scoring, data)
    labels = data.labels[data.rows]
    sizes = constant_losses(labels, True) + 1e-9 if data.classifies else np.ones(len(labels))

    def measured(predicted: Predicted) -> Measured:
        return data.units.jackknife(functools.partial(scorer, predicted), sizes)

    scores = {
        subset: measured(each) for subset, each in _best_sets(data, scorer, prices, tolerance / 5).items()
    }
    chance, whole = measured(scorer.constant), scores[data.names]
    scale = max(abs(score.value - chance.value) for score in scores.values())

    def within(score: Measured, other: Measured) -> bool | None:
        return (tolerance * (other - chance) - (other - score)).interval(scale, chosen=True).positive

    useful = [subset for subset, score in scores.items() if (score - chance).interval(scale).positive]
    enough = [
        subset
        for subset in useful
        if within(scores[subset], whole)
        and all(within(scores[subset], scores[s]) is not False for s in useful)
    ]
    lines: list[dict[str, Any]] = []
    for subset, score in scores.items():
        complete = subset == data.names
        loss = (whole - score).interval(0 if complete else scale, chosen=True)
        line = {"modalities": subset, "cost": cost_of(subset, prices)}
        line |= dict(zip(("score", "score_low", "score_high"), score.interval(scale), strict=True))
        line |= dict(zip(("loss", "loss_low", "loss_high"), loss, strict=True))
        line["within_tolerance"] = complete or within(score, whole)
        line["recommended"] = subset == [*enough, data.names][0]
        lines.append(line | {"summary": _summary(data, line, lines, scorer.title, bool(useful))})
    table = pd.DataFrame(lines).astype({"within_tolerance": "boolean"})
    return table.assign(metric=scorer.title, chance=chance.value)


def _best_sets(
    data: HeldOut, scorer: HeldOutScorer, costs: Mapping[str, float], least: float
) -> dict[Subset, Predicted]:
    """Returns the best set at each cost, with the predictions of the sets that stand for it in each fold.

    A set is left out unless it adds the `least` share of the gain of the cheaper ones.
    """
    parts = data.units.parts
    masks = [parts >= 0, *(parts != part for part in range(parts.max() + 1))]

    @functools.cache
    def scores(subset: Subset) -> np.ndarray:
        """Where the other folds lack a class that the scorer needs, all rows choose."""
        found = [scorer(data.predicted(subset), mask) for mask in masks]
        return np.nan_to_num(found, nan=found[0] if np.isfinite(found[0]) else -1e300)

    named, *by_part = (
        frontier(lambda subset, k=k: scores(subset)[k], costs, np.nan_to_num(scorer(scorer.constant, mask)))  # type: ignore[misc]
        for k, mask in enumerate(masks)
    )
    found, best, chance = {}, -np.inf, scorer(scorer.constant, masks[0])
    for subset in (each for each in named if each != data.names):
        mixed = Predicted(*map(np.copy, data.predicted(subset)))
        for part, sets in enumerate(by_part):
            affordable = [each for each in sets if cost_of(each, costs) <= cost_of(subset, costs)]
            for whole, own in zip(mixed, data.predicted(affordable[-1]), strict=True):
                whole[parts == part] = own[parts == part]
        if (score := scorer(mixed, masks[0])) > best:
            found[subset], best = mixed, score + least * abs(score - chance)
    return found | {data.names: data.predicted(data.names)}


def _summary(
    data: HeldOut, line: Mapping[str, Any], cheaper: Sequence[Mapping[str, Any]], metric: str, useful: bool
) -> str:
    """All modalities are described by what they add to the best set that costs less."""
    if not useful:
        title = metric.removeprefix("negative ")
        return f"No set of modalities can be told from a constant prediction by its {title}."
    keep = f"Keep {words.listed(line['modalities'])}"
    complete = line["modalities"] == data.names
    if complete and not cheaper:
        return f"{keep}."
    smaller = cheaper[-1] if complete else line
    rest = [name for name in data.names if name not in smaller["modalities"]]
    loss = Interval(smaller["loss"], smaller["loss_low"], smaller["loss_high"])
    text = f"{keep}; {words.adds(rest, loss, metric)}"
    if smaller["within_tolerance"] is None:
        text += ", and it takes more rows to tell whether that is within the tolerance"
    if rare := [f"{name} ({has.mean():.0%})" for name in rest if (has := data.has(name)).mean() < 0.9]:
        text += f". That counts all rows, of which only some have {words.listed(rare)}"
    return f"{text}."
