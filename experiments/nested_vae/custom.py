"""NestedVAE on a user's own inputs and groups."""

import numpy as np
from sklearn.metrics import f1_score
from sklearn.preprocessing import StandardScaler

from experiments.harness.errors import UserError, choices
from experiments.harness.settings import Settings
from experiments.harness.study import Case, fingerprint
from experiments.nested_vae.study import Encode, PairStudy, Split, forest
from experiments.readers import labelled
from experiments.readers.npz import array_names, read_npz
from experiments.readers.paths import existing


class Custom(PairStudy):
    """Tables are standardised by the training rows. Images are scaled by their range there, to [0, 1]."""

    title = "NestedVAE on your data"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        options, arrays = self.options, self._read()
        self.group, self.group_names = labelled.classes("group", options.group, arrays["group"])
        if np.bincount(self.group).max() < 5:
            raise UserError(
                f"--group: '{options.group}' has no group of five rows, so none could be both trained on and "
                "scored. Give coarser groups."
            )
        self.pairs_cross_domains = bool(options.domain)
        self.domain, self.domain_names = np.zeros_like(self.group), ["all"]
        if options.domain:
            self.domain, self.domain_names = labelled.classes("domain", options.domain, arrays["domain"])
        parts, split_note = labelled.split(options.split, arrays.get("split"), self.group)
        self._split = Split(parts.train, parts.valid if self.prefix else parts.test)
        if np.ptp(self.group[parts.train]) == 0:
            raise UserError(
                f"--group: '{options.group}' has a single class in the training rows. Correct --split."
            )
        values = labelled.features("inputs", options.inputs, arrays["inputs"])
        self.x = self._scaled(values, arrays["inputs"].shape[1:])
        try:
            self.sampler(self.cases("")[0])
        except ValueError as error:
            raise UserError(f"--group: {error} Check --domain and --split, or leave them out.") from error
        self.fingerprint = fingerprint(values, self.group, self.domain, *(r.astype(np.int64) for r in parts))
        self._labels = {"group_f1": self.group} | ({"domain_f1": self.domain} if options.domain else {})
        self.tables = {"What the codes keep": [self.prefix + metric for metric in self._labels]}
        self.notes = [
            f"Pairs of '{options.inputs}' that share '{options.group}' ({len(self.group_names)} groups)"
            + (f" and differ in '{options.domain}'. " if options.domain else ". ")
            + split_note,
            "Scores are the macro F1 of a random forest on the codes. Lower is better for the domain.",
        ]
        self.check()

    def _read(self) -> dict[str, np.ndarray]:
        path = existing(self.options.data, "an .npz file")
        if not self.options.group:
            raise UserError(f"Give --group, the array that pairs share. {choices('', array_names(path))}")
        names = {flag: getattr(self.options, flag) for flag in ("inputs", "group", "domain", "split")}
        wanted = {flag: name for flag, name in names.items() if name or flag == "inputs"}
        return dict(zip(wanted, read_npz(path, list(wanted.items())), strict=True))

    def _scaled(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        name, train = self.options.inputs, values[self._split.train]
        if len(shape) > 3 or shape[2:] not in ((), (1,), (3,)):
            raise UserError(
                f"--inputs: '{name}' has rows of shape {shape}. Give vectors, H×W, H×W×1 or H×W×3."
            )
        if not np.ptp(train, axis=0).any():
            raise UserError(
                f"--inputs: all training rows of '{name}' are equal, so there is nothing to learn."
            )
        if len(shape) > 1:
            self.preprocessing = {"low": float(train.min()), "high": float(train.max())}
            scaled = ((values - train.min()) / np.ptp(train)).clip(0, 1)
            return scaled.reshape(-1, *shape[: 3 if shape[2:] == (3,) else 2]).astype(np.float32)
        scaler, self.likelihood = StandardScaler().fit(train), "gaussian"
        self.preprocessing = {"mean": scaler.mean_.tolist(), "scale": scaler.scale_.tolist()}
        return scaler.transform(values).astype(np.float32)

    def split(self, case: Case) -> Split:
        return self._split

    def scores(self, case: Case, encode: Encode) -> dict[str, float]:
        train, scored = self._split
        train_codes, scored_codes = encode(train), encode(scored)
        return {
            metric: f1_score(
                labels[scored],
                forest(train_codes, labels[train], case.seed).predict(scored_codes),
                labels=np.unique(labels[scored]),
                average="macro",
            )
            for metric, labels in self._labels.items()
        }
