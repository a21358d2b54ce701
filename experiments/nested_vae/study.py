"""What the experiments of `nested-vae` share: reading codes, and their pictures."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Picture, Study, Trained
from experiments.nested_vae import pictures
from fit_jax.data.dataset import Dataset, Input
from fit_jax.data.scales import unit_range
from fit_jax.data.splits import Split
from fit_jax.fitted import Fitted
from nested_vae_jax.coder import Problem

Encode = Callable[[np.ndarray], np.ndarray]  # from rows to their codes

_COLLAPSED = 0.01  # of the prior's standard deviation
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
    """Subclasses set the arrays, one row per input. Labels count from 0, and index their names."""

    x: np.ndarray
    group: np.ndarray
    domain: np.ndarray
    group_names: Sequence[str]
    domain_names: Sequence[str]
    pairs_cross_domains = True

    def __init__(self, settings: Settings, record: Record) -> None:
        super().__init__(settings, record)
        self.methods += ["linear"] if "linear" not in self.methods else []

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

    def problem(self, case: Case, data: Dataset) -> Problem:
        return Problem.of(data)

    def encoder(self, fitted: Fitted) -> Encode:
        return functools.partial(fitted.model.codes, fitted.weights, self.x)

    def evaluate(self, case: Case, fitted: Fitted) -> dict[str, float]:
        encode = self.encoder(fitted)
        spread = float(encode(self.split(case)[1]).astype(float).std(axis=0).max())
        metrics = self.scores(case, encode) | {"code_spread": spread}
        return {self.prefix + name: value for name, value in metrics.items()}

    def comparisons(self) -> list[tuple[str, str]]:
        ours = [method for method in ("nested_vae_plus", "nested_vae") if method in self.options.methods]
        return [(a, b) for i, a in enumerate(ours) for b in self.methods if b not in ours[: i + 1]]

    def warnings(self, results: pd.DataFrame) -> list[str]:
        spreads = results[results.metric == f"{self.prefix}code_spread"]
        return [
            f"The code of {method} collapsed in {len(runs)} of {(spreads.method == method).sum()} runs "
            f"(first: seed {runs.seed.iloc[0]}, {runs.setting.iloc[0]}): it hardly depends on the input. "
            + _CURES.get(str(method), "Lower the weights of its regularisers, or --learning_rate.")
            for method, runs in spreads[spreads.value < _COLLAPSED].groupby("method")
        ]

    def pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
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
