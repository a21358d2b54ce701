"""The paper's synthetic experiment: which causes does each method's code keep?"""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.harness.plots import against_folds, panels
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Picture, Trained, fingerprint, setting_name
from experiments.mrlns.published import FIGURES, METRICS
from experiments.mrlns.study import ModalityStudy
from mrlns_jax import SyntheticData, distance_correlation, synthetic_data
from mrlns_jax.model import averaged
from mrlns_jax.synthetic import VARIABLES
from mrlns_jax.target import Target
from sweep_jax import Result

_MOST_ROWS = 50_000_000  # 8 GB
_with_each_variable = jax.jit(jax.vmap(distance_correlation, in_axes=(None, 1)))


class Synthetic(ModalityStudy):
    """Each seed and each s has data of its own, which all methods share."""

    title = "MRLNS on synthetic data"
    target = Target("binary")
    criterion = ("accuracy", False)
    names = ("1", "2")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        options = self.options
        if options.seeds * len(options.s) * options.train_rows > _MOST_ROWS:
            raise UserError(
                f"--seeds × the values of --s × --train_rows may be {_MOST_ROWS:,} at most. Lower one."
            )
        self.folds = [{"s": s} for s in options.s]
        sets = [self._draw(seed, s, test=False) for seed in range(options.seeds) for s in options.s]
        self.inputs = tuple(map(np.concatenate, zip(*(data.modalities for data in sets), strict=True)))
        self.labels = np.concatenate([data.labels for data in sets])
        self.check()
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

    def train_rows(self, case: Case) -> np.ndarray:
        place = case.seed * len(self.folds) + self.options.s.index(case.fold["s"])
        return place * self.options.train_rows + np.arange(self.options.train_rows)

    def evaluate(self, case: Case, result: Result | None) -> dict[str, float]:
        assert result is not None
        test, reverse = (self._draw(case.seed, case.fold["s"], True, reverse) for reverse in (False, True))
        inference, weights, rows = (
            self.inference(case),
            averaged(result.params, result.state),
            np.arange(len(test.labels)),
        )
        correlations = [
            _with_each_variable(np.hstack(codes), x.reshape(len(x), len(VARIABLES), -1))
            for codes, x in zip(inference.codes(weights, test.modalities, rows), test.modalities, strict=True)
        ]
        against = self.scores(inference.outputs(weights, reverse.modalities, rows), test.labels)
        # Even seeds draw training rows and odd ones test rows, up to 2,000.
        valid = synthetic_data(len(rows), case.fold["s"], 2000 + case.seed, self.options.repair)
        validation = self.scores(inference.outputs(weights, valid.modalities, rows), valid.labels)
        return (
            self.audited_scores(case, weights, test.modalities, rows, test.labels)
            | {"reversed_accuracy": against["accuracy"], "valid_accuracy": validation["accuracy"]}
            | dict(zip(METRICS, np.ravel(correlations).tolist(), strict=True))
        )

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        return {"accuracy": float(self.target.right(outputs, labels).mean())}

    def pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        figure, axes = panels(len(METRICS), columns=4, size=(2.8, 2.3))
        for axis, metric in zip(axes, METRICS, strict=True):
            against_folds(axis, results, metric, "s")
            axis.set(title=metric, xlabel="s")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
        yield Picture(
            "distance_correlation", "Distance correlation against s: mean and deviation over seeds.", figure
        )
