"""NestedVAE on a user's own inputs and groups."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from experiments.harness.errors import UserError, choices
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Trained, fingerprint
from experiments.nested_vae.study import Encode, PairStudy, Split, forest
from experiments.readers import labelled
from experiments.readers.own_data import named, open_data
from nested_vae_jax.fitted import Fitted
from nested_vae_jax.metrics import change_threshold
from nested_vae_jax.pairs import mixed_pairs
from nested_vae_jax.scaling import Scaling


class Custom(PairStudy):
    """Tables are standardised by the training rows. Images are scaled by their range there, to [0, 1]."""

    title = "NestedVAE on your data"
    criterion = ("group_f1", False)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        options = self.options
        given = {flag: getattr(options, flag) for flag in ("group", "domain", "split")}
        source = open_data(options.data, options.id, list(given.values()), options.image_size)
        flags = named(source, given)
        if "group" not in flags:
            raise UserError(f"Give --group, the labels that pairs share. {choices('', source.names)}")
        columns = {flag: source.labels(flag, name) for flag, name in flags.items()}
        self._inputs = source.features("inputs", named(source, {"inputs": options.inputs}).get("inputs", "x"))
        name, values, _ = self._inputs
        labelled.missing_rows("inputs", name, values)

        self.group, self.group_names = labelled.classes("group", flags["group"], columns["group"])
        if np.bincount(self.group).max() < 5:
            raise UserError(
                f"--group: '{flags['group']}' has no group of five rows, so none could be both trained on "
                "and scored. Give coarser groups."
            )
        self.pairs_cross_domains = "domain" in flags
        self.domain, self.domain_names = np.zeros_like(self.group), ["all"]
        if "domain" in flags:
            self.domain, self.domain_names = labelled.classes("domain", flags["domain"], columns["domain"])
        self._parts, split_note = labelled.split(flags.get("split", ""), columns.get("split"), self.group)
        if np.ptp(self.group[self._parts.train]) == 0:
            raise UserError(
                f"--group: '{flags['group']}' has a single class in the training rows. Correct --split."
            )
        try:
            self._scaling = Scaling.fit(values, self._parts.train)
            self.x, self.likelihood = self._scaling.apply(values), self._scaling.likelihood
        except ValueError as error:
            raise UserError(f"--inputs: '{name}': {error}") from error
        try:
            self.sampler(self.cases("")[0])
        except ValueError as error:
            raise UserError(f"--group: {error} Check --domain and --split, or leave them out.") from error
        self.preprocessing = asdict(self._scaling)
        self.fingerprint = fingerprint(
            values, self.group, self.domain, *(r.astype(np.int64) for r in self._parts)
        )
        self._labels = {"group_f1": self.group} | ({"domain_f1": self.domain} if "domain" in flags else {})
        self.tables = {
            "What the codes keep of test rows": list(self._labels),
            "What they keep of validation rows": [f"valid_{metric}" for metric in self._labels],
        }
        self.notes = [
            f"Pairs of '{name}' ({'×'.join(map(str, self._scaling.shape))}) that share '{flags['group']}' "
            f"({len(self.group_names)} groups)"
            + (f" and differ in '{flags['domain']}'. " if "domain" in flags else ". ")
            + split_note,
            "Scores are the macro F1 of a random forest on the codes. Lower is better for the domain.",
        ]
        self.check()

    def split(self, case: Case) -> Split:
        return Split(self._parts.train, self._parts.valid if self.prefix else self._parts.test)

    def scores(self, case: Case, encode: Encode) -> dict[str, float]:
        """Validation rows are always scored, since they choose the model to export."""
        train, scored = self.split(case)
        parts = {"": scored} | ({} if self.prefix else {"valid_": self._parts.valid})
        train_codes, codes, scores = encode(train), {part: encode(rows) for part, rows in parts.items()}, {}
        for metric, labels in self._labels.items():
            probe = forest(train_codes, labels[train], case.seed)
            for part, rows in parts.items():
                guess, present = probe.predict(codes[part]), np.unique(labels[rows])
                scores[part + metric] = f1_score(labels[rows], guess, labels=present, average="macro")
        return scores

    def export(self, run: Trained, path: Path) -> None:
        case, result = run
        if result is None:
            pca = self.pca(case)
            weights: Any = {"mean": pca.mean_, "components": pca.components_}, {}
        pairs = np.hstack(list(np.asarray(self.sampler(case).batches(self.options.batch_size, case.seed)(0))))
        first, second = map(self.encoder(case, result), mixed_pairs(pairs, self.group, case.seed)[0])
        seen = {"threshold_": change_threshold(np.linalg.norm(first - second, axis=1))}
        name, _, layout = self._inputs
        seen |= (
            {"feature_names_in_": layout["columns"]} if "columns" in layout and "image" not in layout else {}
        )
        Fitted(
            *(case.method, self.settings.config(**case.swept), self.problem(case), self._scaling),
            weights if result is None else (result.params, result.state),
            {"inputs": name, "layout": layout, "seen": seen},
        ).save(path)


def predict(settings: Settings, model: Path) -> pd.DataFrame:
    fitted, options = Fitted.load(model), settings.options()
    source = open_data(options.data, options.id, [], options.image_size)
    name, values, _ = source.features("inputs", fitted.notes["inputs"], fitted.notes["layout"])
    labelled.missing_rows("inputs", name, values)
    try:
        codes = fitted.transform(values)
    except ValueError as error:
        raise UserError(f"--data: '{name}' of {options.data}: {error}") from error
    return pd.DataFrame(
        {"id": source.ids()} | {f"code_{index}": column for index, column in enumerate(codes.T)}
    )
