"""MRLNS on a user's own modalities."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from experiments.harness.errors import UserError, choices
from experiments.harness.settings import Settings
from experiments.harness.study import fingerprint
from experiments.mrlns.split_study import OPTIMISM, SplitStudy, scaled
from experiments.readers import labelled
from experiments.readers.own_data import named, open_data
from experiments.readers.source import Features, Source
from mrlns_jax import sentiment_metrics
from mrlns_jax.fitted import Fitted
from mrlns_jax.scaling import Scaling, as_modality
from mrlns_jax.target import Target


def _modalities(source: Source, layouts: Mapping[str, Any]) -> list[Features]:
    found, lacking = [], []
    for name, layout in layouts.items():
        found.append(source.features("modalities", name, layout))
        lacking.append(labelled.missing_rows("modalities", found[-1].name, found[-1].values, allowed=True))
        if lacking[-1].any():
            warnings.warn(
                f"{lacking[-1].sum():,} rows lack '{found[-1].name}'; its mean stands in.", stacklevel=1
            )
    if (empty := np.all(lacking, axis=0)).any():
        raise UserError(
            f"Sample {source.ids()[empty.argmax()]} of {source.where} has no modality. Remove it."
        )
    if len({features.name for features in found}) < len(found):
        raise UserError("--modalities names one modality twice. Give each a name of its own.")
    return found


class Custom(SplitStudy):
    """Features, and labels that are values, are standardised by the training rows."""

    title = "MRLNS on your data"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        options = self.options
        source = open_data(
            options.data, options.id, [options.label or "label", options.split], options.image_size
        )
        flags = {"label": "label"} | named(source, {"label": options.label, "split": options.split})
        names = options.modalities or source.defaults.get("modalities")
        if not names:
            raise UserError(
                f"Give --modalities, what to learn from in {source.where}. {choices('', source.names)}"
            )
        if flags["label"].casefold() in map(str.casefold, names):
            raise UserError(f"--modalities includes the label '{flags['label']}'. Leave it out.")
        columns = {flag: source.labels(flag, name) for flag, name in flags.items()}
        features = _modalities(source, dict.fromkeys(names))
        truth, classes = labelled.labels(flags["label"], columns["label"], options.task)
        strata = truth if classes else np.zeros(len(truth))
        split, split_note = labelled.split(flags.get("split", ""), columns.get("split"), strata)
        if np.ptp(truth[split.train]) == 0:
            raise UserError(
                f"--label: '{flags['label']}' has a single class in the training rows. Correct --split."
            )

        inputs = [as_modality(each.values, settings.config().backbone != "mlp") for each in features]
        self.fingerprint = fingerprint(*jax.tree.leaves(inputs), truth, *(r.astype(np.int64) for r in split))
        self.target = Target.of_classes(classes) if classes else Target.of_values(truth[split.train])
        self.model_notes = {"layouts": {each.name: each.layout for each in features}}
        scalings = [Scaling.fit(each.name, x, split.train) for each, x in zip(features, inputs, strict=True)]
        self.prepare(scalings, inputs, truth, split)

        if classes:
            task, self._metrics = f"Classification into {len(classes)} classes", ["accuracy", "macro_f1"]
        else:
            sentiment = -3 <= truth.min() < 0 < truth.max() <= 3
            task, self._metrics = "Regression", ["mae", "corr", *["acc7", "acc2", "f1"] * bool(sentiment)]
        self.criterion = self._metrics[0], not classes
        self.tables = {"Test rows": self._metrics, "Validation rows": [f"valid_{m}" for m in self._metrics]}
        shapes = ", ".join(f"'{s.name}' ({'×'.join(map(str, s.shape))})" for s in scalings)
        self.notes = [f"{task} of '{flags['label']}' from {shapes}. {split_note}", OPTIMISM]

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        guess = self.target.decode(outputs)
        if self.target.task != "regression":
            return {
                "accuracy": float(np.mean(guess == labels)),
                "macro_f1": f1_score(labels, guess, average="macro"),
            }
        scores = sentiment_metrics(guess, labels)
        return {name: scores[name] for name in self._metrics}


def predict(settings: Settings, model: Path) -> pd.DataFrame:
    fitted, options = Fitted.load(model), settings.options()
    source, target = open_data(options.data, options.id, [], options.image_size), fitted.target
    features = _modalities(source, fitted.notes["layouts"])
    inputs = [each.values for each in features]
    rows = np.arange(len(features[0].values))
    outputs = fitted.inference.outputs(fitted.weights, scaled(fitted.scalings, inputs, options.data), rows)
    table = {"id": source.ids(), "prediction": target.decode(outputs)}
    if target.names:
        table["prediction"] = np.array(target.names)[table["prediction"]]
        table |= {
            f"p_{name}": p for name, p in zip(target.names, target.probabilities(outputs).T, strict=True)
        }
    return pd.DataFrame(table)
