"""What the experiments of `nested-vae` share: reading codes, and their pictures."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from experiments.harness.conclusion import NO_CHOICE, Candidate, candidates, cannot_choose, standings
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Picture, Study, Trained, setting_name
from experiments.nested_vae import aims, pictures
from fit_jax.data.dataset import Dataset, Input
from fit_jax.data.scales import unit_range
from fit_jax.data.splits import Split
from fit_jax.fitted import Fitted
from fit_jax.plots import ScorePanel, shortened
from nested_vae_jax.methods import MODELS
from nested_vae_jax.models.coder import PairProblem
from nested_vae_jax.scores import maps

Encode = Callable[[np.ndarray], np.ndarray]  # from rows to their codes

_COLLAPSED = 0.01  # of the prior's standard deviation
_FIRST_CHOICES = ("nested_vae_plus", "nested_vae")
_CURES = {
    "nested_vae": "Lower --nested_weight or --nested_beta, or add --stop_target_gradient.",
    "nested_vae_plus": "Lower --plus_bottleneck or --learning_rate, and check that pairs share something.",
    "beta_vae": "Lower --beta_vae_beta.",
    "linear": "Check that pairs share something.",
    "pca": "Check that the inputs differ from one another.",
}


def forest(codes: np.ndarray, labels: np.ndarray, seed: int, **settings: Any) -> RandomForestClassifier:
    """Returns a fitted probe. It predicts in one thread, as several would add the votes in any order."""
    fitted = RandomForestClassifier(random_state=seed, n_jobs=-1, **settings).fit(codes, labels)
    return fitted.set_params(n_jobs=1)


class PairStudy(Study):
    """Subclasses set the arrays, one row per input. Labels count from 0, and index their names.

    Attributes:
        group_title: What the groups are, as in "digit", or None if there are none. Likewise `domain_title`.
        kept: What the code should keep, if a metric measures that. Likewise `forgotten`.
    """

    x: np.ndarray
    group: np.ndarray
    domain: np.ndarray
    group_names: Sequence[str]
    domain_names: Sequence[str]
    group_title: str | None
    domain_title: str | None
    kept: aims.Aim | None = None
    forgotten: aims.Aim | None = None
    pairs_cross_domains = True

    def __init__(self, settings: Settings, record: Record) -> None:
        super().__init__(settings, record)
        self.methods += ["linear"] if "linear" not in self.methods else []
        self._featured: tuple[Candidate, Trained] | None = None

    @property
    def prefix(self) -> str:
        return "valid_" if self.options.score_on == "valid" else ""

    @abstractmethod
    def split(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows to train on and to score. All folds train on equally many."""

    @abstractmethod
    def scores(self, case: Case, encode: Encode) -> dict[str, float]:
        """Returns the experiment's metrics."""

    @functools.cached_property
    def dataset(self) -> Dataset:
        return Dataset({"x": Input(self.x, "image" if self.x.ndim > 2 else "vector")})

    def data(self, case: Case) -> Dataset:
        domains = self.domain if self.pairs_cross_domains else None
        return replace(self.dataset, split=Split(self.split(case)[0]), groups=self.group, domains=domains)

    def problem(self, case: Case, data: Dataset) -> PairProblem:
        return PairProblem.of(data)

    def encoder(self, fitted: Fitted) -> Encode:
        return functools.partial(fitted.model.codes, fitted.weights, self.x)

    def evaluate(self, case: Case, fitted: Fitted) -> dict[str, float]:
        encode = self.encoder(fitted)
        spread = float(encode(self.split(case)[1]).astype(float).std(axis=0).max())
        metrics = self.scores(case, encode) | {"code_spread": spread}
        return {self.prefix + name: value for name, value in metrics.items()}

    def comparisons(self) -> list[tuple[str, str]]:
        ours = [method for method in _FIRST_CHOICES if method in self.options.methods]
        return [(a, b) for i, a in enumerate(ours) for b in self.methods if b not in ours[: i + 1]]

    def warnings(self, results: pd.DataFrame) -> list[str]:
        spreads = results[results.metric == f"{self.prefix}code_spread"]
        return [
            f"The code of {method} collapsed in {len(runs)} of {(spreads.method == method).sum()} runs "
            f"(first: seed {runs.seed.iloc[0]}, {runs.setting.iloc[0]}): it hardly depends on the input. "
            + _CURES.get(str(method), "Lower the weights of its regularisers, or --learning_rate.")
            for method, runs in spreads[spreads.value < _COLLAPSED].groupby("method")
        ]

    def examine(self, results: pd.DataFrame, finished: Mapping[str, Sequence[Trained]]) -> list[str]:
        """Tells what one method's code keeps and forgets. That is NestedVAE's, if it was asked for."""
        order = candidates(self, results)
        if not (asked_for := [each for each in order if each.method in self.options.methods]):
            return []
        ours = [each for method in _FIRST_CHOICES for each in asked_for if each.method == method]
        featured = (ours or [each for each in asked_for if each.method != "pca"] or asked_for)[0]
        runs = (run for run in finished[featured.method] if setting_name(run[0].swept) == featured.choice)
        self._featured = featured, next(runs)
        self.notes += standings(self, results)
        pca = next((each for each in order if each.method == "pca" != featured.method), None)
        sentences, source = [], f"the code of {featured.label}"
        for aim in self._aims:
            means, metric = self._means(order, results, aim), self.metric_titles()[self.prefix + aim.metric]
            others = {"PCA": means[pca.name]} if pca else {}
            sentences.append(aims.sentence(aim, metric, source, means[featured.name], others))
            source = "the same code"
        return sentences + ([NO_CHOICE] if cannot_choose(self, results) else self.closing(order, results))

    def closing(self, order: Sequence[Candidate], results: pd.DataFrame) -> list[str]:
        """Returns the last of the opening sentences, which sets the other methods beside the featured one."""
        if len(order) < 2:
            return []
        metrics = self.metric_titles()
        parts = [
            aims.best(self._means(order, results, a), metrics[self.prefix + a.metric]) for a in self._aims
        ]
        return [f"Of the {len(order)} methods, {', and '.join(parts)}."]

    @property
    def _aims(self) -> list[aims.Aim]:
        return [aim for aim in (self.kept, self.forgotten) if aim]

    def _means(self, order: Sequence[Candidate], results: pd.DataFrame, aim: aims.Aim) -> pd.Series:
        name = self.prefix + aim.metric
        return pd.Series({each.name: each.by_seed(self, results, name).mean() for each in order})

    def _before_and_after(self, featured: Candidate, run: Trained) -> Picture:
        rows = maps.mapped_rows(self.split(run[0])[1], self.group)
        labels = [
            (self.group_title, maps.Labels(self.group[rows], self.group_names)),
            (self.domain_title, maps.Labels(self.domain[rows], self.domain_names)),
        ]
        points = maps.before_and_after(self.x, rows, self.encoder(run[1])(rows))
        colourings = {title: own for title, own in labels if title is not None}
        return pictures.before_and_after(points, colourings, f"{featured.name} (seed {run[0].seed})")

    def _kept_and_forgotten(self, results: pd.DataFrame) -> Picture:
        order, scored = candidates(self, results), []
        for aim in self._aims:
            name = self.prefix + aim.metric
            title = f"To {'keep' if aim is self.kept else 'forget'}: {shortened(aim.subject)}"
            scores = {each.name: each.seed_range(self, results, name) for each in order}
            scored.append(ScorePanel(title, self.metric_titles()[name], scores))
        return pictures.kept_and_forgotten(
            scored, [each.name for each in order if MODELS[each.method].is_control]
        )

    def own_pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        """Yields the pictures that only this experiment has."""
        return iter(())

    def pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        if self._featured:
            yield self._before_and_after(*self._featured)
            yield self._kept_and_forgotten(results)
        yield from self.own_pictures(first, results)
        scored = self.split(first[0][0])[1]
        rows = np.random.default_rng(0).permutation(scored)[: pictures.UMAP_POINTS]
        labels = [(self.group[rows], self.group_names), (self.domain[rows], self.domain_names)]
        yield pictures.umap({case.method: self.encoder(fitted)(rows) for case, fitted in first}, labels)
        if len(first[0][1].model.problem.shape) > 1:
            # One input of each group in turn, up to ten.
            turn = pd.Series(rows).groupby(self.group[rows]).cumcount()
            shown = rows[np.lexsort((self.group[rows], turn))[:10]]
            decoded = {case.method: each.model.decoded(each.weights, self.x, shown) for case, each in first}
            yield from pictures.decodings(unit_range(self.x[shown]), decoded)
