"""NestedVAE on a user's own inputs and groups."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from experiments.harness.conclusion import Candidate
from experiments.harness.errors import UserError, as_user_error, choices
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, ReportTable
from experiments.nested_vae.aims import Aim
from experiments.nested_vae.settings import CustomPairOptions
from experiments.nested_vae.study import Encode, PairStudy, forest
from experiments.readers import labelled
from experiments.readers.gathered import as_inputs, gathered, new_rows, open_to_train
from experiments.readers.overview import columns_table, fingerprinted
from experiments.readers.own_data import named
from experiments.readers.source import Source
from fit_jax.data.dataset import Dataset
from fit_jax.data.review import warn_of_suspects
from fit_jax.data.splits import Split
from fit_jax.fitted import Fitted
from fit_jax.metric import Metric
from nested_vae_jax.inputs import warn_of_minus_one
from nested_vae_jax.methods import MODELS
from nested_vae_jax.models.coder import sampler
from nested_vae_jax.pairs.components import subsample
from nested_vae_jax.pairs.neighbours import with_found_pairs
from nested_vae_jax.scores import probes
from sweep_jax.blocks import fingerprint

_MAX_PROBED = 5000
_METRICS = {
    "group_f1": Metric("F1 for the group"),
    "verification_auc": Metric("Same-group AUC", chance=0.5),
    "retrieval_accuracy": Metric("Nearest-neighbour accuracy"),
    "domain_f1": Metric("F1 for the domain", "lower"),
    "mixing": Metric("Mixing of the domains", chance=1.0),
    "overall": Metric("Kept times forgotten"),
}
_MEANINGS = {
    "group_f1": "The F1 for the group is the macro F1 of a random forest that reads it from the codes.",
    "verification_auc": "The same-group AUC is how well the distance between two codes tells whether they "
    "share a group, and the nearest-neighbour accuracy is how often the nearest code does.",
    "domain_f1": "The F1 for the domain is the macro F1 of a random forest that reads it from the codes.",
    "mixing": "Mixing is the share of a code's neighbours that are from other domains, divided by that share "
    "by chance. So 1 means that the domains are fully mixed.",
    "overall": "Kept times forgotten is the product of two shares: how far the score for what is kept lies "
    "from chance towards 1, and how far the F1 for the domain lies from 1 towards chance.",
}


def _domain_names(source: Source, given: str) -> list[str]:
    """A comma separates several nuisances, unless it is part of one name or pattern."""
    several = not source.holds(given) and ":match:" not in given
    return [name.strip() for name in (given.split(",") if several else [given]) if name.strip()]


def _macro_f1(labels: np.ndarray, guess: np.ndarray) -> float:
    return f1_score(labels, guess, labels=np.unique(labels), average="macro")


def _chance_f1(train: np.ndarray, labels: np.ndarray) -> float:
    """Returns the macro F1 on `labels` of guessing each class as often as it occurs in `train`."""
    actual = pd.Series(labels).value_counts(normalize=True)
    guessed = pd.Series(train).value_counts(normalize=True).reindex(actual.index, fill_value=0)
    return (2 * actual * guessed / (actual + guessed)).mean()


class CustomPairs(PairStudy):
    """Tables are standardised by the training rows. Images are scaled by their range there, to [0, 1].

    An unlabelled row has the group −1.
    """

    title = "NestedVAE on your data"

    def __init__(self, settings: Settings, record: Record) -> None:
        super().__init__(settings, record)
        options = self.options
        given = {flag: getattr(options, flag) for flag in ("group", "domain", "split")}
        reserved = [*given.values(), *options.domain.split(",")]
        source = open_to_train(options, list(dict.fromkeys(reserved)), [options.inputs])
        flags = named(source, given)
        if "group" not in flags and "domain" not in flags:
            raise UserError(
                "Give --group, the labels that pairs share, or --domain, the labels to forget. "
                + choices("", source.names)
            )
        inputs = named(source, {"inputs": options.inputs}).get("inputs", "x")
        nuisances = _domain_names(source, flags.get("domain", ""))
        first = flags | dict(zip(["domain"], nuisances, strict=False))
        partial = "group" if nuisances or options.unlabelled else ""
        columns, features = gathered(source, first, "inputs", {inputs: None}, partial)
        name, values, _ = features[0]
        self._read_groups(flags.get("group"), columns.get("group"), values.shape[0], bool(partial))
        self._read_domains(
            {each: source.labels_or_part("domain", each) for each in nuisances[1:]}, first, columns
        )
        self._parts, split_note = self._split(flags, columns.get("split"))
        kinds = [*options.kinds, *([f"{name}={options.kind}"] if options.kind else [])]
        self._given = data = Dataset(as_inputs(features, kinds, "image"), self._parts)
        self._test_is_given = "split" in flags
        self.dataset = record.encoded(data)
        warn_of_suspects(data)
        (self.x,), (encoding,) = self.dataset.values, self.dataset.encodings
        with as_user_error("--group: ", " Check --domain and --split." if self.group.min() >= 0 else ""):
            if (paired := self._paired).pairs is None:
                sampler(paired)
        self.fingerprint = fingerprint(
            *fingerprinted(values), self.group, self.domain, *(r.astype(np.int64) for r in self._parts)
        )
        self._metrics = metrics = self._suitable_metrics()
        if not metrics:
            raise UserError("The validation and test rows need two groups or two domains. Correct --split.")
        self._set_aims(flags.get("group"), flags.get("domain"))
        metrics += ["overall"] if self.kept and self.forgotten else []
        self.criterion = (
            "overall" if "overall" in metrics else next(m for m in metrics if m != "domain_f1"),
            False,
        )
        self.tables = {
            "What the codes keep of test rows": metrics,
            "What they keep of validation rows": [f"valid_{metric}" for metric in metrics],
        }
        rules = [f"share '{flags['group']}' ({len(self.group_names)} groups)"] if "group" in flags else []
        rules += [f"differ in '{flags['domain']}'"] if nuisances else []
        found = (
            "Rows without a group are paired with their mutual nearest neighbours. "
            if paired.pairs_are_found
            else ""
        )
        shape = "×".join(map(str, encoding.shape))
        self.notes = [
            f"Pairs of '{name}' ({shape}) that {' and '.join(rules)}. {found}{split_note}",
            " ".join(meaning for metric, meaning in _MEANINGS.items() if metric in metrics),
        ]

    def _set_aims(self, group: str | None, domain: str | None) -> None:
        """Groups that no classifier can learn, such as pairs, are judged by the nearest neighbour."""
        self.group_title, self.domain_title = group, domain
        if "group_f1" in self._metrics:
            self.kept = Aim(f"'{group}'", "group_f1")
        elif "retrieval_accuracy" in self._metrics:
            reading = "a row's nearest neighbour tells its {} with an accuracy of"
            self.kept = Aim(f"'{group}'", "retrieval_accuracy", reading)
        if "domain_f1" in self._metrics:
            self.forgotten = Aim(f"'{domain}'", "domain_f1")

    def _read_groups(self, name: str | None, labels: np.ndarray | None, count: int, partial: bool) -> None:
        options = self.options
        if name is None or labels is None:
            self.group, self.group_names = np.full(count, -1, np.int32), []
        elif partial:
            self.group, self.group_names = labelled.partial_classes(
                "group", name, labels, options.match_case, options.unlabelled
            )
        else:
            self.group, self.group_names = labelled.classes("group", name, labels, options.match_case)
        if not options.unlabelled:
            warn_of_minus_one(self.group_names, "give --unlabelled=-1")

    def _read_domains(
        self, others: Mapping[str, np.ndarray], flags: Mapping[str, str], columns: Mapping[str, np.ndarray]
    ) -> None:
        """With several nuisances, each combination is a domain."""
        self.pairs_cross_domains = "domain" in flags
        self.domain, self.domain_names = np.zeros_like(self.group), ["all"]
        if self.pairs_cross_domains:
            given = {flags["domain"]: columns["domain"], **others}.items()
            numbers, names = zip(
                *(labelled.classes("domain", *each, self.options.match_case) for each in given), strict=True
            )
            combinations, domain = np.unique(numbers, axis=1, return_inverse=True)
            self.domain = domain.ravel().astype(np.int32)
            self.domain_names = [
                ", ".join(own[at] for own, at in zip(names, each, strict=True)) for each in combinations.T
            ]

    def _split(self, flags: Mapping[str, str], given: np.ndarray | None) -> tuple[Split, str]:
        """Groups that are too small to divide between the parts are held out whole."""
        name = flags.get("group")
        if self.group.min() < 0:
            return labelled.split(
                flags.get("split", ""), given, np.where(self.group < 0, -1 - self.domain, self.group)
            )
        if len(self.group_names) == len(self.group):
            raise UserError(
                f"--group: no two rows share their '{name}', so there are no pairs. Give another."
            )
        whole = not probes.are_classes(self.group)
        strata = np.zeros_like(self.group) if whole else self.group
        parts, note = labelled.split(flags.get("split", ""), given, strata, self.group if whole else None)
        if np.ptp(self.group[parts.train]) == 0:
            raise UserError(f"--group: '{name}' has a single class in the training rows. Correct --split.")
        if whole and not all(probes.can_match(self.group[rows]) for rows in parts):
            raise UserError(
                f"--group: '{name}' has no group of five rows, so each part needs whole groups, and two or "
                "more. Add groups, or keep each in one part of --split."
            )
        return (
            parts,
            f"{note.partition(' If rows share')[0]} The groups are held out whole."
            if whole and given is None
            else note,
        )

    @functools.cached_property
    def _paired(self) -> Dataset:
        return self._with_pairs(replace(self.dataset, split=Split(self._parts.train)))

    @functools.cached_property
    def _final(self) -> Dataset:
        rows = np.setdiff1d(np.arange(len(self.group)), self._parts.test if self._test_is_given else [])
        return self._with_pairs(replace(self._given, split=Split(rows)).encoded())

    def _with_pairs(self, data: Dataset) -> Dataset:
        data = replace(data, groups=self.group, domains=self.domain if self.pairs_cross_domains else None)
        return with_found_pairs(data) if self.group.min() < 0 else data

    def _labelled(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.group[rows] >= 0]

    def _suitable_metrics(self) -> list[str]:
        """A forest cannot name a group that training lacks, so new groups are scored by matching alone."""
        train, *held = (self.group[self._labelled(rows)] for rows in self._parts)
        seen = all(len(own) and np.isin(own, train).mean() > 0.9 for own in held)
        metrics = ["group_f1"] if seen and probes.are_classes(train) else []
        metrics += probes.MATCHING if all(map(probes.can_match, held)) else ()
        return metrics + (["domain_f1", "mixing"] if self.pairs_cross_domains else [])

    def data(self, case: Case) -> Dataset:
        return self._paired

    def final_data(self, case: Case) -> Dataset:
        return self._final

    def metric_titles(self) -> dict[str, Metric]:
        found: dict[str, Metric] = {}
        for prefix, rows in {"": self._parts.test, "valid_": self._parts.valid}.items():
            levels = {name: metric.chance for name, metric in _METRICS.items()} | self._chances(rows)
            found |= {prefix + name: _METRICS[name]._replace(chance=levels[name]) for name in self._metrics}
        return found

    def _chances(self, rows: np.ndarray) -> dict[str, float]:
        """Returns the chance levels that depend on the labels of the scored rows."""
        train, known, chances = self._parts.train, self._labelled(rows), {}
        if "group_f1" in self._metrics:
            chances["group_f1"] = _chance_f1(self.group[self._labelled(train)], self.group[known])
        if "retrieval_accuracy" in self._metrics:
            matched = probes.matched_rows(known, self.group)
            chances["retrieval_accuracy"] = probes.retrieval_chance(self.group[matched])
        if np.isin(self.domain[rows], self.domain[train]).all():
            chances["domain_f1"] = _chance_f1(self.domain[train], self.domain[rows])
        else:  # New domains are cross-validated among the training rows.
            chances["domain_f1"] = 1 / len(np.union1d(self.domain[train], self.domain[rows]))
        return chances

    def closing(self, order: Sequence[Candidate], results: pd.DataFrame) -> list[str]:
        sentences = []
        if not self.kept:
            sentences.append("Nothing measures what is kept, which takes a --group for the held-out rows.")
        if not self.forgotten:
            sentences.append("Nothing measures what is forgotten, which takes a --domain.")
        asked_for = [each for each in order if each.method in self.options.methods]
        rivals = [each for each in asked_for if not MODELS[each.method].is_control] or asked_for
        if len(rivals) > 1 or len(self.settings.grid()) > 1:
            aims = {"keeping the groups": self.kept, "forgetting the domains": self.forgotten}
            aim = " while ".join(words for words, measured in aims.items() if measured)
            among = "Controls aside, " if len(rivals) < len(order) else ""
            sentences.append(
                f"{among}{rivals[0].label} is best at {aim} on the validation rows, so --mode=predict "
                "uses it."
            )
        elif len(asked_for) > 1:
            sentences.append(f"--mode=predict uses {rivals[0].label}, since the other methods are controls.")
        return sentences

    def own_tables(self, results: pd.DataFrame) -> list[ReportTable]:
        return columns_table(self.dataset)

    def split(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        return self._parts.train, self._parts.valid if self.prefix else self._parts.test

    def scores(self, case: Case, encode: Encode) -> dict[str, float]:
        """Validation rows are always scored, since they choose the model to export."""
        train, scored = self.split(case)
        parts = {"": scored} | ({} if self.prefix else {"valid_": self._parts.valid})
        found: dict[str, float] = {}
        if "group_f1" in self._metrics:
            probe = forest(encode(known := self._labelled(train)), self.group[known], case.seed)
            for part, rows in parts.items():
                rows = self._labelled(rows)
                found[f"{part}group_f1"] = _macro_f1(self.group[rows], probe.predict(encode(rows)))
        for part, rows in parts.items() if "verification_auc" in self._metrics else ():
            rows = probes.matched_rows(self._labelled(rows), self.group)
            found |= {part + m: v for m, v in probes.matching_scores(encode(rows), self.group[rows]).items()}
        found |= self._domain_scores(parts, encode, case.seed) if self.pairs_cross_domains else {}
        if self.kept and self.forgotten:
            for part, rows in parts.items():
                chances = self._chances(rows)
                kept, leaked = (
                    np.clip((found[part + name] - chances[name]) / max(1 - chances[name], 1e-9), 0, 1)
                    for name in (self.kept.metric, self.forgotten.metric)
                )
                found[f"{part}overall"] = kept * (1 - leaked)
        return found

    def _domain_scores(self, parts: Mapping[str, np.ndarray], encode: Encode, seed: int) -> dict[str, float]:
        """Rows of a new domain, or of one alone, are scored among training rows, by cross-validation."""
        train, found = self._parts.train, {}
        probe = forest(encode(train), self.domain[train], seed)
        for part, rows in parts.items():
            new = not np.isin(self.domain[rows], self.domain[train]).all()
            pool = subsample(rows, _MAX_PROBED)
            if new or not probes.can_match(self.domain[pool]):
                pool = np.concatenate([pool, subsample(train, _MAX_PROBED)])
            codes, domains, groups = encode(pool), self.domain[pool], self._paired.groups[pool]
            found[f"{part}mixing"] = probes.mixing(codes, domains, groups)
            if new:
                together = None if probes.are_classes(groups) else groups
                found[f"{part}domain_f1"] = _macro_f1(domains, probes.probed(codes, domains, seed, together))
            else:
                found[f"{part}domain_f1"] = _macro_f1(self.domain[rows], probe.predict(encode(rows)))
        return found


def predict(options: CustomPairOptions, fitted: Fitted) -> pd.DataFrame:
    ids, values = new_rows(options, fitted, "inputs")
    (x,) = fitted.encode(values).values
    codes = fitted.model.codes(fitted.weights, x, np.arange(len(x)))
    return pd.DataFrame({"id": ids} | {f"code_{index}": code for index, code in enumerate(codes.T)})
