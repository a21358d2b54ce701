"""The paper's synthetic experiment: which causes does each method's code keep?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import jax
import numpy as np
import pandas as pd

from experiments.harness.conclusion import Candidate, candidates, standings
from experiments.harness.errors import UserError
from experiments.harness.plots import against_folds
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Picture, Trained, setting_name
from experiments.mrlns.published import FIGURES, METRICS
from experiments.mrlns.study import ModalityStudy
from fit_jax.data.dataset import Dataset, Input
from fit_jax.data.splits import Split
from fit_jax.fitted import Fitted
from fit_jax.metric import Metric, score_text
from fit_jax.plots import ScorePanel, panels, scores_figure
from mrlns_jax import SyntheticData, distance_correlation, synthetic_data
from mrlns_jax.methods import METHODS
from mrlns_jax.synthetic import VARIABLES
from mrlns_jax.target import Target
from sweep_jax.blocks import fingerprint

_MAX_ROWS = 50_000_000  # 8 GB
_with_each_variable = jax.jit(jax.vmap(distance_correlation, in_axes=(None, 1)))
_VARIABLES = {
    "sn": Metric("Necessary and sufficient cause", "higher", 0),
    "sf": Metric("Sufficient cause", None, 0),
    "nc": Metric("Necessary cause", None, 0),
    "sc": Metric("Spurious feature", "lower", 0),
}


def _dataset(*parts: SyntheticData) -> Dataset:
    modalities = map(np.concatenate, zip(*(part.modalities for part in parts), strict=True))
    inputs = {str(number): Input(x, "vector") for number, x in enumerate(modalities, start=1)}
    return Dataset(inputs, labels=np.concatenate([part.labels for part in parts]))


class Synthetic(ModalityStudy):
    """Each seed and each s has data of its own, which all methods share."""

    title = "MRLNS on synthetic data"
    target = Target("binary")
    criterion = ("accuracy", False)
    names = ("1", "2")

    def __init__(self, settings: Settings, record: Record) -> None:
        super().__init__(settings, record)
        options = self.options
        if options.seeds * len(options.s) * options.train_rows > _MAX_ROWS:
            raise UserError(f"--seeds × the values of --s × --train_rows is over {_MAX_ROWS:,}. Lower one.")
        self.folds = [{"s": s} for s in options.s]
        sets = [self._draw(seed, s, test=False) for seed in range(options.seeds) for s in options.s]
        self._data = _dataset(*sets)
        self.fingerprint = fingerprint(sets[0].labels)  # It would change with NumPy's random streams.
        self.tables = {
            "Table 1: distance correlation, modality 1": METRICS[:4],
            "Table 2: distance correlation, modality 2": METRICS[4:],
            "Accuracy": ["accuracy", "reversed_accuracy", "valid_accuracy"],
        }
        self.published = {
            (method, setting_name({"s": s}), metric): value
            for (s, method), values in FIGURES.items()
            for metric, value in zip(METRICS, values, strict=True)
        }
        self.notes = [
            f"There are {options.train_rows:,} training and {options.test_rows:,} test rows for each seed "
            "and each strength s of the spurious correlation. Each modality mixes four variables: a cause "
            "that is necessary and sufficient for the label, one that is only sufficient, one that is only "
            "necessary, and a spurious feature that follows the first. Distance correlation measures how "
            "much of each a modality's code holds. Label noise caps the accuracy near 0.85.",
            f"† The paper's data differ: its κ is zero as printed. Ours is the '{options.repair}' repair.",
        ]

    def _draw(self, seed: int, s: float, test: bool, reverse: bool = False) -> SyntheticData:
        rows = self.options.test_rows if test else self.options.train_rows
        return synthetic_data(rows, s, 2 * seed + test, self.options.repair, reverse)

    def data(self, case: Case) -> Dataset:
        place, count = case.seed * len(self.folds) + self.folds.index({**case.fold}), self.options.train_rows
        return replace(self._data, split=Split(place * count + np.arange(count)))

    def evaluate(self, case: Case, fitted: Fitted) -> dict[str, float]:
        test, reverse = (_dataset(self._draw(case.seed, case.fold["s"], True, r)) for r in (False, True))
        # Even seeds draw training rows and odd ones test rows, up to 2,000.
        valid = _dataset(synthetic_data(len(test), case.fold["s"], 2000 + case.seed, self.options.repair))
        rows, codes = np.arange(len(test)), fitted.model.codes(fitted.weights, test)
        correlations = [
            _with_each_variable(np.hstack(codes[2 * m : 2 * m + 2]), x.reshape(len(x), len(VARIABLES), -1))
            for m, x in enumerate(test.values)
        ]
        others = {"reversed_accuracy": reverse, "valid_accuracy": valid}
        scores = self.audited(fitted, test, rows)
        scores |= {name: self.scored(fitted, data, rows)["accuracy"] for name, data in others.items()}
        return scores | dict(zip(METRICS, np.ravel(correlations).tolist(), strict=True))

    def scores(self, outputs: np.ndarray, labels: np.ndarray, target: Target) -> dict[str, float]:
        return {"accuracy": float(target.right(outputs, labels).mean())}

    def metric_titles(self) -> dict[str, Metric]:
        held = {
            f"dcor_{variable}_{name}": metric._replace(title=f"{metric.title} in code {name}")
            for name in self.names
            for variable, metric in _VARIABLES.items()
        }
        return held | {
            "accuracy": Metric("Accuracy", chance=0.5),
            "reversed_accuracy": Metric("Accuracy with the spurious feature reversed", chance=0.5),
            "valid_accuracy": Metric("Validation accuracy", chance=0.5),
        }

    def examine(self, results: pd.DataFrame, finished: Mapping[str, Sequence[Trained]]) -> list[str]:
        """Sets the fullest of the paper's methods against the plainest, where the test is hardest."""
        self.notes += standings(self, results)
        if not (order := self._in_the_papers_order(results)):
            return []
        hardest = self._at_the_strongest(results)

        def held(each: Candidate, variable: str) -> str:
            return score_text(each.by_seed(self, hardest, f"dcor_{variable}_1").mean())

        sentences = [
            f"At the strongest spurious correlation ({self._strongest}), the first modality's code under "
            f"{order[-1].label} has a distance correlation of {held(order[-1], 'sn')} with the true cause, "
            f"which it should keep, and of {held(order[-1], 'sc')} with the spurious feature, which it "
            "should drop."
        ]
        if len(order) > 1:
            sentences.append(
                f"Under {order[0].label}, the plainest method here, those are {held(order[0], 'sn')} and "
                f"{held(order[0], 'sc')}."
            )
        return sentences

    def pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        order, hardest = self._in_the_papers_order(results), self._at_the_strongest(results)
        scored = [
            ScorePanel(
                title,
                _VARIABLES[variable]._replace(title="Distance correlation with the code"),
                {each.name: each.seed_range(self, hardest, f"dcor_{variable}_1") for each in order},
            )
            for variable, title in {
                "sn": "To keep: the true cause",
                "sc": "To drop: the spurious feature",
            }.items()
        ]
        caption = (
            f"What the first modality's code holds of test rows at {self._strongest}. The true cause is the "
            "necessary and sufficient one. A point is the mean of the seeds, and its line is their range."
        )
        yield Picture("causes", caption, scores_figure(scored, ["net"]))

        figure, axes = panels(len(METRICS), columns=4, size=(2.9, 2.5))
        for axis, name in zip(axes, METRICS, strict=True):
            against_folds(axis, results, name, "s")
            metric = self.metric_titles()[name]
            axis.set_title(f"{metric.title}\n{metric.guide}", size=9)
            axis.set(xlabel="Strength s of the spurious correlation", ylabel="Distance correlation")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
        caption = "How much of each variable the codes hold: the mean and the standard deviation over seeds."
        yield Picture("distance_correlation", caption, figure)

    @property
    def _strongest(self) -> str:
        return setting_name({"s": max(self.options.s)})

    def _at_the_strongest(self, results: pd.DataFrame) -> pd.DataFrame:
        return results[results.setting.str.split(";").str[0] == self._strongest]

    def _in_the_papers_order(self, results: pd.DataFrame) -> list[Candidate]:
        return sorted(candidates(self, results), key=lambda each: list(METHODS).index(each.method))
