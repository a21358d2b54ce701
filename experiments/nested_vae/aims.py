"""What a code should keep and forget, and the sentences that tell how far it does."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from fit_jax.metric import Metric, score_text

_TIE = 0.005


class Aim(NamedTuple):
    """Something to keep or to forget.

    Attributes:
        subject: What it is, as in "the digit".
        metric: The name of the score that measures it, without `valid_`.
        reading: The words before that score in a sentence, with `{}` for the subject.
    """

    subject: str
    metric: str
    reading: str = "a random forest reads {} with an F1 of"


def sentence(aim: Aim, metric: Metric, source: str, score: float, others: Mapping[str, float]) -> str:
    """Gives the score from the code that `source` names, against the scores of `others` and chance."""
    purpose = "kept" if metric.better == "higher" else "forgotten"
    reading = aim.reading.format(f"{aim.subject}, which should be {purpose},")
    beside = [f"{score_text(value)} from {name}" for name, value in others.items()]
    if metric.chance is not None:
        beside.append(f"{score_text(metric.chance)} by chance")
    against = f", against {' and '.join(beside)}" if beside else ""
    return f"From {source}, {reading} {score_text(score)}{against}."


def best(scores: pd.Series, metric: Metric) -> str:
    """Returns the words for the best of the methods' scores, as in "pca keeps the most (0.9)"."""
    verb, name = ("keeps", scores.idxmax()) if metric.better == "higher" else ("forgets", scores.idxmin())
    return f"{name} {verb} the most ({score_text(scores[name])})"


def better_control(controls: pd.Series, score: float, metric: Metric) -> list[str]:
    """Returns a sentence on the best of the controls, if it does better than `score`."""
    sign, verb = (1, "keeps") if metric.better == "higher" else (-1, "forgets")
    if controls.empty or (sign * controls).max() < sign * score + _TIE:
        return []
    name = (sign * controls).idxmax()
    return [f"The control {name} {verb} more ({score_text(controls[name])} against {score_text(score)})."]
