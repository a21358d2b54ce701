"""What the experiments of `nested-vae` share: training on pairs, and reading codes."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier

from experiments.harness.errors import UserError
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Picture, Study, Trained
from experiments.nested_vae import pictures
from nested_vae_jax.fitted import on_rows
from nested_vae_jax.losses import Likelihood
from nested_vae_jax.methods import MODELS
from nested_vae_jax.model import Model, Problem
from nested_vae_jax.pairs import PairSampler
from sweep_jax import Result, Run, Sweep, memory

Encode = Callable[[np.ndarray], np.ndarray]  # from rows to their codes

_PCA_BYTES = 12  # for each training value
_COLLAPSED = 0.01  # of the prior's standard deviation
_CURES = {
    "nested_vae": "Lower --nested_weight or --nested_beta, or add --stop_target_gradient.",
    "nested_vae_plus": "Lower --plus_bottleneck or --learning_rate, and check that pairs share something.",
    "beta_vae": "Lower --beta_vae_beta.",
    "pca": "Check that the inputs differ from one another.",
}


def forest(codes: np.ndarray, labels: np.ndarray, seed: int, **settings: Any) -> RandomForestClassifier:
    """A fitted probe. It predicts in one thread, as several would add the trees' votes in any order."""
    fitted = RandomForestClassifier(random_state=seed, n_jobs=-1, **settings).fit(codes, labels)
    return fitted.set_params(n_jobs=1)


class Split(NamedTuple):
    """Rows to train on, and rows to score: test rows, or validation rows if `--score_on=valid`."""

    train: np.ndarray
    scored: np.ndarray


class PairStudy(Study):
    """Subclasses set the arrays, one row per input. Labels count from 0, and index their names."""

    x: np.ndarray
    group: np.ndarray
    domain: np.ndarray
    group_names: Sequence[str]
    domain_names: Sequence[str]
    likelihood: Likelihood = "bernoulli"
    pairs_cross_domains = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.prefix = "valid_" if self.options.score_on == "valid" else ""
        self._transforms: dict[str, Callable[..., jax.Array]] = {}

    @abstractmethod
    def split(self, case: Case) -> Split:
        """It depends on the seed and the fold alone. All folds train on equally many rows."""

    @abstractmethod
    def scores(self, case: Case, encode: Encode) -> dict[str, float]:
        """The experiment's metrics."""

    def check(self) -> None:
        """Refuses settings that do not suit the arrays. Call it once they are set."""
        if self.settings.config().network == "conv" and self.x.ndim == 2:
            raise UserError("--network=conv needs images, and this data is a table. Use --network=mlp.")
        if "pca" in self.options.methods:
            size = len(self.split(self.cases("")[0]).train) * self.x[:1].size
            memory.require(_PCA_BYTES * size, "pca", "Name --methods without it.")

    def sampler(self, case: Case) -> PairSampler:
        return PairSampler(
            self.group, self.domain if self.pairs_cross_domains else None, self.split(case).train
        )

    def problem(self, case: Case) -> Problem:
        options = self.settings.options(**case.swept)
        steps = options.epochs * -(-len(self.split(case).train) // options.batch_size)
        return Problem(self.x.shape[1:], self.likelihood, len(self.group_names), steps)

    def model(self, case: Case, **traced: float) -> Model:
        return MODELS[case.method](self.settings.config(**{**case.swept, **traced}), self.problem(case))

    def pca(self, case: Case) -> PCA:
        train = self._flat(self.split(case).train)
        return PCA(min(self.settings.config(**case.swept).latent, *train.shape), random_state=case.seed).fit(
            train
        )

    def sweep(
        self, method: str, cases: Sequence[Case], placement: Mapping[str, Any]
    ) -> tuple[Sweep, list[Run]] | None:
        if method == "pca":
            return None
        options = self.settings.options(**cases[0].swept)
        runs = [
            Run(case.name, case.seed, self.sampler(case).batches(options.batch_size, case.seed), case.traced)
            for case in cases
        ]
        sweep = Sweep(
            lambda **traced: self.model(cases[0], **traced).method(),
            {"x": self.x, "group": self.group.astype(np.int32)},
            epochs=options.epochs,
            precision=self.settings.config().precision,
            **placement,
        )
        return sweep, runs

    def encoder(self, case: Case, result: Result | None) -> Encode:
        if result is None:
            pca = self.pca(case)
            return lambda rows: pca.transform(self._flat(rows))
        name = f"{case.method} {case.swept}"
        if name not in self._transforms:
            self._transforms[name] = jax.jit(self.model(case).transform)
        transform, weights = self._transforms[name], jax.device_put((result.params, result.state))
        return lambda rows: on_rows(lambda block: transform(*weights, block), self.x, rows)

    def evaluate(self, case: Case, result: Result | None) -> dict[str, float]:
        encode = self.encoder(case, result)
        spread = float(encode(self.split(case).scored).astype(float).std(axis=0).max())
        metrics = self.scores(case, encode) | {"code_spread": spread}
        return {self.prefix + name: value for name, value in metrics.items()}

    def comparisons(self) -> list[tuple[str, str]]:
        ours = [method for method in ("nested_vae_plus", "nested_vae") if method in self.options.methods]
        return [(a, b) for i, a in enumerate(ours) for b in self.options.methods if b not in ours[: i + 1]]

    def warnings(self, results: pd.DataFrame) -> list[str]:
        spreads = results[results.metric == f"{self.prefix}code_spread"]
        return [
            f"The code of {method} collapsed in {len(runs)} of {(spreads.method == method).sum()} runs "
            f"(first: seed {runs.seed.iloc[0]}, {runs.setting.iloc[0]}): it hardly depends on the input. "
            + _CURES.get(str(method), "Lower the weights of its regularisers, or --learning_rate.")
            for method, runs in spreads[spreads.value < _COLLAPSED].groupby("method")
        ]

    def pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        scored = self.split(first[0][0]).scored
        rows = np.random.default_rng(0).permutation(scored)[: pictures.UMAP_POINTS]
        labels = [(self.group[rows], self.group_names), (self.domain[rows], self.domain_names)]
        yield pictures.umap({case.method: self.encoder(case, result)(rows) for case, result in first}, labels)
        if self.x.ndim > 2:
            # One input of each group in turn, up to ten.
            turn = pd.Series(rows).groupby(self.group[rows]).cumcount()
            inputs = self.x[rows[np.lexsort((self.group[rows], turn))[:10]]]
            decoded = {
                case.method: jax.jit(self.model(case).reconstruct)(result.params, result.state, inputs)
                for case, result in first
                if result is not None
            }
            yield from pictures.decodings(inputs / self._white, decoded)

    def _flat(self, rows: np.ndarray) -> np.ndarray:
        return self.x[rows].reshape(len(rows), -1) / self._white

    @property
    def _white(self) -> np.float32:
        return np.float32(255 if self.x.dtype == np.uint8 else 1)
