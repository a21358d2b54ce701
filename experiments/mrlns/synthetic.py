"""The paper's synthetic experiment: which causes does each method's code keep?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import jax
import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.harness.plots import against_folds, panels
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Picture, Trained, fingerprint, setting_name
from experiments.mrlns import verdicts
from experiments.mrlns.published import FIGURES, METRICS
from experiments.mrlns.study import ModalityStudy
from fit_jax.data.dataset import Dataset, Input
from fit_jax.data.splits import Split
from fit_jax.fitted import Fitted
from mrlns_jax import SyntheticData, distance_correlation, synthetic_data
from mrlns_jax.synthetic import VARIABLES
from mrlns_jax.target import Target

_MOST_ROWS = 50_000_000  # 8 GB
_with_each_variable = jax.jit(jax.vmap(distance_correlation, in_axes=(None, 1)))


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
        if options.seeds * len(options.s) * options.train_rows > _MOST_ROWS:
            raise UserError(f"--seeds × the values of --s × --train_rows is over {_MOST_ROWS:,}. Lower one.")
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
            f"{options.train_rows:,} training and {options.test_rows:,} test rows for each seed and s. sn is "
            "necessary and sufficient for the label, sf only sufficient, nc only necessary, and sc spurious. "
            "Label noise caps the accuracy near 0.85. reversed_accuracy is on the same rows, with sc "
            "following 1 − sn.",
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

    def audit(self) -> dict[str, pd.DataFrame | str]:
        first = (case for case in self.cases("") if case.seed == 0)
        rows = {setting_name(case.fold): self.data(case).split.train for case in first}
        return {setting: verdicts.audited(self._data, True, train) for setting, train in rows.items()}

    def pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        figure, axes = panels(len(METRICS), columns=4, size=(2.8, 2.3))
        for axis, metric in zip(axes, METRICS, strict=True):
            against_folds(axis, results, metric, "s")
            axis.set(title=metric, xlabel="s")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
        caption = "Distance correlation against s: mean and deviation over seeds."
        yield Picture("distance_correlation", caption, figure)
