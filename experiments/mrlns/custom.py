"""MRLNS on a user's own modalities."""

import numpy as np
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import f1_score
from sklearn.preprocessing import StandardScaler

from experiments.harness.errors import UserError, choices
from experiments.harness.settings import Settings
from experiments.harness.study import Case, fingerprint
from experiments.mrlns.study import ModalityStudy
from experiments.readers import labelled
from experiments.readers.npz import array_names, read_npz
from experiments.readers.paths import existing
from mrlns_jax import sentiment_metrics
from mrlns_jax.model import Target
from sweep_jax import Result

_RIDGE_PENALTIES = np.logspace(-1, 5, 7)


class Custom(ModalityStudy):
    """Features, and labels that are values, are standardised by the training rows."""

    title = "MRLNS on your data"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        options = self.options
        modalities, label, split = self._read()
        self._truth, self._classes = labelled.labels(options.label, label, options.task)
        strata = self._truth if self._classes else np.zeros(len(label))
        self._split, split_note = labelled.split(options.split, split, strata)
        train, self.valid_rows, self.patience = self._split.train, self._split.valid, options.patience
        if np.ptp(self._truth[train]) == 0:
            raise UserError(
                f"--label: '{options.label}' has a single class in the training rows. Correct --split."
            )

        scalers = [StandardScaler().fit(x[train]) for x in modalities]
        self.inputs = tuple(
            s.transform(x).astype(np.float32) for s, x in zip(scalers, modalities, strict=True)
        )
        self.preprocessing["modalities"] = {
            name: {"mean": scaler.mean_.tolist(), "scale": scaler.scale_.tolist()}
            for name, scaler in zip(options.modalities, scalers, strict=True)
        }
        if self._classes:
            count = len(self._classes)
            self.labels, self.target = (
                self._truth,
                Target("binary") if count == 2 else Target("multiclass", count),
            )
            self.preprocessing["label"] = {"classes": self._classes}
            task, metrics = f"Classification into {count} classes", ["accuracy", "macro_f1"]
        else:
            self._mean, self._scale = float(self._truth[train].mean()), float(self._truth[train].std())
            self.labels = ((self._truth - self._mean) / self._scale).astype(np.float32)
            self.target = Target("regression", span=float(np.ptp(self.labels[train])))
            self.preprocessing["label"] = {"mean": self._mean, "scale": self._scale}
            sentiment = -3 <= self._truth.min() < 0 < self._truth.max() <= 3
            task, metrics = "Regression", ["mae", "corr", *(["acc7", "acc2", "f1"] if sentiment else [])]
        self._metrics = metrics
        self.tables = {"Test rows": metrics, "Validation rows": [f"valid_{metric}" for metric in metrics]}
        self.fingerprint = fingerprint(
            *modalities, self._truth, *(rows.astype(np.int64) for rows in self._split)
        )
        widths = ", ".join(
            f"'{name}' ({x.shape[1]})" for name, x in zip(options.modalities, modalities, strict=True)
        )
        self.notes = [
            f"{task} of '{options.label}' from {widths}. {split_note}",
            "Each run keeps its best epoch on the validation rows, so scores there are a little optimistic.",
        ]

    def _read(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray | None]:
        options = self.options
        path = existing(options.data, "an .npz file")
        if not options.modalities:
            raise UserError(
                f"Give --modalities, the arrays of {path} to learn from. {choices('', array_names(path))}"
            )
        wanted = [("modalities", name) for name in options.modalities] + [("label", options.label)]
        wanted += [("split", options.split)] if options.split else []
        names = [name.casefold() for _, name in wanted]
        if options.label.casefold() in names[: len(options.modalities)]:
            raise UserError(f"--modalities includes the label '{options.label}'. Leave it out.")
        arrays = read_npz(path, wanted)
        modalities = [
            labelled.features("modalities", name, array)
            for name, array in zip(options.modalities, arrays, strict=False)
        ]
        return modalities, arrays[len(modalities)], arrays[-1] if options.split else None

    def train_rows(self, case: Case) -> np.ndarray:
        return self._split.train

    def evaluate(self, case: Case, result: Result | None) -> dict[str, float]:
        predictions = self._linear() if result is None else self._predictions(result)
        valid = self._scores(predictions, self._split.valid)
        return self._scores(predictions, self._split.test) | {
            f"valid_{name}": value for name, value in valid.items()
        }

    def _predictions(self, result: Result) -> np.ndarray:
        outputs = self.infer(result, self.inputs)[0]
        if self.target.task == "regression":
            return outputs.astype(np.float64) * self._scale + self._mean
        return outputs.argmax(axis=1) if self.target.task == "multiclass" else (outputs > 0).astype(int)

    def _linear(self) -> np.ndarray:
        """Ridge on all modalities side by side, with the penalty that does best on the validation rows."""
        x, (train, valid, _) = np.hstack(self.inputs, dtype=np.float64), self._split
        ridge = RidgeClassifier if self._classes else Ridge
        candidates = [ridge(alpha).fit(x[train], self._truth[train]).predict(x) for alpha in _RIDGE_PENALTIES]
        if self._classes:
            return max(candidates, key=lambda guess: self._scores(guess, valid)["accuracy"])
        return min(candidates, key=lambda guess: self._scores(guess, valid)["mae"])

    def _scores(self, predictions: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        guess, truth = predictions[rows], self._truth[rows]
        if self._classes:
            return {
                "accuracy": float(np.mean(guess == truth)),
                "macro_f1": f1_score(truth, guess, average="macro"),
            }
        scores = sentiment_metrics(guess, truth)
        return {name: scores[name] for name in self._metrics}
