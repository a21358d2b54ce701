"""UCI Adult: keep the income, forget the sex."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

from experiments.harness.errors import UserError
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Picture, Trained
from experiments.nested_vae import pictures
from experiments.nested_vae.aims import Aim
from experiments.nested_vae.study import Encode, PairStudy, forest
from experiments.readers.adult import NUMBERS, read_adult
from experiments.readers.paths import existing
from fit_jax.metric import Metric
from sweep_jax.blocks import fingerprint

_AUTHORS = {"income_balanced_accuracy": 0.713, "sex_balanced_accuracy": 0.632}  # from their code release
_READING = "a random forest reads {} with a balanced accuracy of"


class Adult(PairStudy):
    title = "Adult"
    group_names = ("≤50K", ">50K")
    domain_names = ("female", "male")
    group_title, domain_title = "income", "sex"
    kept = Aim("the income", "income_balanced_accuracy", _READING)
    forgotten = Aim("the sex", "sex_balanced_accuracy", _READING)
    criterion = ("income_balanced_accuracy", False)

    def __init__(self, settings: Settings, record: Record) -> None:
        super().__init__(settings, record)
        path = existing(self.options.data, "the folder or zip with adult.data and adult.test")
        train, test = read_adult(path)
        table = pd.concat([train, test], ignore_index=True)
        self._split = np.arange(len(train)), len(train) + np.arange(len(test))
        if self.prefix:
            valid, rest = np.split(np.random.default_rng(0).permutation(len(train)), [len(train) // 10])
            self._split = rest, valid
        self.group, self.domain = table.income.to_numpy(np.int32), table.sex.to_numpy(np.int32)
        if any(len(set(zip(self.group[rows], self.domain[rows], strict=True))) < 4 for rows in self._split):
            raise UserError(f"--data: each split of {self.options.data} needs both incomes in both sexes.")
        self.x = self._features(table.drop(columns=["income", "sex"]))
        self.fingerprint = fingerprint(np.frombuffer(table.to_csv(lineterminator="\n").encode(), np.uint8))
        self.tables = {"Income kept, sex forgotten": [self.prefix + metric for metric in _AUTHORS]}
        self.published = {("nested_vae", "all", metric): value for metric, value in _AUTHORS.items()}
        self.notes = [
            f"{len(self._split[0]):,} training and {len(self._split[1]):,} {self.options.score_on} "
            "rows of UCI Adult (Becker and Kohavi). Sex is not an input.",
            "† From the authors' code release, not their paper. Our preprocessing and probe are our own.",
        ]

    def _features(self, table: pd.DataFrame) -> np.ndarray:
        """Standardises the numbers and one-hot encodes the rest. `fnlwgt`, a sampling weight, is left out."""
        numbers = table[NUMBERS].drop(columns="fnlwgt")
        numbers[["capital_gain", "capital_loss"]] = np.log1p(numbers[["capital_gain", "capital_loss"]])
        fitted = numbers.iloc[self._split[0]]
        mean, scale = fitted.mean(), fitted.std().replace(0, 1)
        one_hot = pd.get_dummies(table.drop(columns=NUMBERS))
        one_hot = one_hot.loc[:, one_hot.iloc[self._split[0]].any()]
        self.record |= {"mean": mean.to_dict(), "scale": scale.to_dict(), "one_hot": list(one_hot)}
        return np.hstack([(numbers - mean) / scale, one_hot], dtype=np.float32)

    def split(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        return self._split

    def scores(self, case: Case, encode: Encode) -> dict[str, float]:
        train, scored = self._split
        train_codes, scored_codes, scores = encode(train), encode(scored), {}
        for metric, labels in zip(_AUTHORS, (self.group, self.domain), strict=True):
            # Leaves of one row would fit noise, and make a code look as if it had forgotten more than it has.
            settings = {"min_samples_leaf": 20, "class_weight": "balanced", "max_samples": 0.5}
            probe = forest(train_codes, labels[train], case.seed, **settings)
            scores[metric] = balanced_accuracy_score(labels[scored], probe.predict(scored_codes))
        return scores

    def metric_titles(self) -> dict[str, Metric]:
        return {
            f"{self.prefix}income_balanced_accuracy": Metric("Balanced accuracy for income", "higher", 0.5),
            f"{self.prefix}sex_balanced_accuracy": Metric("Balanced accuracy for sex", "lower", 0.5),
        }

    def own_pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        yield pictures.trade_off(results, {self.prefix + metric: value for metric, value in _AUTHORS.items()})
