"""Which setting of each method a report speaks of, which method leads, and whether that is noise."""

from typing import NamedTuple

import pandas as pd

from experiments.harness.selection import choices_of, ranking
from experiments.harness.study import Study
from experiments.harness.summary import paired_interval, spread
from fit_jax.metric import interval_text

NO_CHOICE = "No setting is picked, as these are test scores. Pick one with --score_on=valid."


class Candidate(NamedTuple):
    """A method at one value of each swept setting.

    Attributes:
        method: Its name in `--methods`.
        choice: The swept settings' values, or "all" if nothing is swept.
        is_best: Whether it is the method's best setting, and so the only one that the report shows.
    """

    method: str
    choice: str
    is_best: bool = True

    @property
    def name(self) -> str:
        """The shortest words that tell it from the other candidates."""
        return self.method if self.is_best else self.label

    @property
    def label(self) -> str:
        return self.method if self.choice == "all" else f"{self.method} with {self.choice.replace(';', ', ')}"

    def rows(self, study: Study, results: pd.DataFrame) -> pd.DataFrame:
        return results[(results.method == self.method) & (choices_of(study, results) == self.choice)]

    def by_seed(self, study: Study, results: pd.DataFrame, metric: str) -> pd.Series:
        """Returns each seed's score, as a mean over the folds."""
        return self.rows(study, results[results.metric == metric]).groupby("seed").value.mean()

    def seed_range(self, study: Study, results: pd.DataFrame, metric: str) -> tuple[float, float, float]:
        """Returns the mean, the lowest and the highest of the seeds' scores."""
        scores = self.by_seed(study, results, metric)
        return scores.mean(), scores.min(), scores.max()


def _is_validated(study: Study, results: pd.DataFrame) -> bool:
    return bool((results.metric == f"valid_{study.criterion[0]}").any())


def cannot_choose(study: Study, results: pd.DataFrame) -> bool:
    """Returns whether settings are swept without validation scores, which alone may choose among them."""
    return len(study.settings.grid()) > 1 and not _is_validated(study, results)


def candidates(study: Study, results: pd.DataFrame) -> list[Candidate]:
    """Returns each method at its best setting, the best first; or at every setting, if none can be chosen."""
    if cannot_choose(study, results):
        pairs = zip(results.method, choices_of(study, results), strict=True)
        return [Candidate(*pair, is_best=False) for pair in dict.fromkeys(pairs)]
    order = ranking(study, results, "valid_" if _is_validated(study, results) else "")
    return list(map(Candidate, order.method, order.choice))


def _lead(leader: pd.Series, second: pd.Series, name: str) -> str:
    differences = (leader - second).dropna().to_numpy()
    if len(differences) < 2:
        return f"The next is {name}, at {spread(second)}. One seed cannot tell whether they differ."
    if abs(differences.mean()) < 0.0005:
        return f"It ties with {name}."
    low, high = paired_interval(differences)
    verdict = "which is within the noise of the seeds" if low <= 0 <= high else "which the seeds agree on"
    difference = interval_text(differences.mean(), low, high, "+")
    return f"The next is {name}, at {spread(second)}: a difference of {difference}, {verdict}."


def standings(study: Study, results: pd.DataFrame) -> list[str]:
    """Returns a note on which method leads on the study's criterion, if there is anything to compare."""
    order, swept = candidates(study, results), len(study.settings.grid()) > 1
    if cannot_choose(study, results) or not order or (len(order) == 1 and not swept):
        return []
    metric = study.criterion[0]
    tested = (results.metric == metric).any()
    shown = metric if tested else f"valid_{metric}"
    by_seed = [each.by_seed(study, results, shown) for each in order[:2]]
    sentences = [
        f"{order[0].label} does best on {'validation' if _is_validated(study, results) else 'test'} data.",
        f"Its {'test' if tested else 'validation'} score ({study.metric_titles()[shown].title}) is "
        f"{spread(by_seed[0])}.",
    ]
    if len(order) > 1:
        sentences.append(_lead(by_seed[0], by_seed[1], order[1].label))
    if len(order) > 1 and swept:
        best = "; ".join(each.label for each in order)
        sentences.append(f"Each method's best setting on validation data: {best}.")
    return [" ".join(sentences)]
