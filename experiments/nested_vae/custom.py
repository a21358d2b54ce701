"""NestedVAE on a user's own inputs and groups."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from experiments.harness.conclusion import Candidate
from experiments.harness.errors import UserError, as_user_error, choices
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, ReportTable
from experiments.nested_vae import aims
from experiments.nested_vae.aims import Aim
from experiments.nested_vae.columns import (
    domain_columns,
    kept_columns,
    listed_names,
    numbered_domains,
    with_numbers,
)
from experiments.nested_vae.study import Encode, PairStudy, forest
from experiments.readers import labelled
from experiments.readers.gathered import as_inputs, gathered, open_to_train
from experiments.readers.overview import columns_table, encoder_notes, fingerprinted
from experiments.readers.own_data import named
from experiments.readers.source import Source
from fit_jax.data.copies import together
from fit_jax.data.dataset import Dataset
from fit_jax.data.review import warn_of_suspects
from fit_jax.data.splits import Split
from fit_jax.fitted import Fitted
from fit_jax.metric import Metric
from fit_jax.model import Tree
from nested_vae_jax.domains.covariates import Kept
from nested_vae_jax.inputs.labels import refuse_continuous, refuse_minus_one
from nested_vae_jax.inputs.registry import Registry
from nested_vae_jax.inputs.scales import scale_of, with_inferred_kind
from nested_vae_jax.methods import MODELS
from nested_vae_jax.models.coder import sampler
from nested_vae_jax.pairs.components import SHARED_COMPONENTS, fit_components, projected, subsample
from nested_vae_jax.pairs.data import DomainData
from nested_vae_jax.pairs.finding import with_found_pairs
from nested_vae_jax.scores import probes
from sweep_jax.blocks import fingerprint

_MAX_PROBED = 5000
_METRICS = {
    "group_f1": Metric("F1 for the group"),
    "verification_auc": Metric("Same-group AUC", chance=0.5),
    "retrieval_accuracy": Metric("Nearest-neighbour accuracy"),
    "domain_f1": Metric("F1 for the domain", "lower"),
    "mixing": Metric("Mixing of the domains", chance=1.0),
    "neighbours_kept": Metric("Own neighbours kept"),
    "overall": Metric("Kept times forgotten"),
}
_MEANINGS = {
    "group_f1": "The F1 for the group is the macro F1 of a random forest that reads it from the codes.",
    "verification_auc": "The same-group AUC is how well the distance between two codes tells whether they "
    "share a group, and the nearest-neighbour accuracy is how often the nearest code does.",
    "domain_f1": "The F1 for the domain is the macro F1 of a random forest that reads it from the codes.",
    "mixing": "Mixing is the share of a code's neighbours that are from other domains, divided by that share "
    "by chance. So 1 means that the domains are fully mixed.",
    "neighbours_kept": "Own neighbours kept is the share of a row's nearest neighbours within its own domain "
    "that stay so in the code. It needs no labels, and falls if the code blurs or merges what a domain kept "
    "apart. A lower --strength keeps more of them, and mixes less.",
    "overall": "Kept times forgotten is the product of two shares: how far the score for what is kept lies "
    "from chance towards 1, and how far the F1 for the domain lies from 1 towards chance.",
}
_SOURCES = {"network": "the network", "linear": "a linear map", "both": "the network and a linear map"}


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
        reserved = [*given.values(), *options.domain.split(","), *options.keep.split(",")]
        source = open_to_train(options, list(dict.fromkeys(reserved)), [options.inputs])
        flags = named(source, given)
        if "group" not in flags and "domain" not in flags:
            raise UserError(
                "Give --group, the labels that pairs share, or --domain, the labels to forget. "
                + choices("", source.names)
            )
        inputs = named(source, {"inputs": options.inputs}).get("inputs", "x")
        nuisances = listed_names(source, flags.get("domain", ""))
        first = flags | dict(zip(["domain"], nuisances, strict=False))
        partial = "group" if nuisances or options.unlabelled else ""
        columns, features = gathered(source, first, "inputs", {inputs: None}, partial)
        name, values, _ = features[0]
        self._read_groups(flags.get("group"), columns.get("group"), values.shape[0], bool(partial))
        self._read_domains(source, nuisances)
        self._copies, keep = together([values]), listed_names(source, options.keep)
        fields, kept = self._read_kept(source, keep)
        self._parts, split_note = self._split(flags, columns.get("split"))
        kinds = [*options.kinds, *([f"{name}={options.kind}"] if options.kind else [])]
        (own,) = as_inputs(features, kinds, "image").values()
        own = own if kinds else with_inferred_kind(own, Path(options.data).suffix.casefold() == ".h5ad")
        self._given = data = DomainData({name: own}, self._parts, copies=self._copies, **fields)
        self._test_is_given = "split" in flags
        self.dataset = record.encoded(data)
        known = Registry(
            self.domain_names if nuisances else (), scale_of(own.values), asdict(kept) if kept else None
        )
        self.model_notes = known.notes() | {"domain_columns": nuisances, "kept_columns": keep}
        warn_of_suspects(data)
        (self.x,), (encoding,) = self.dataset.values, self.dataset.encodings
        with as_user_error("--group: ", " Check --domain and --split." if self.group.min() >= 0 else ""):
            if (paired := self._paired).pairs is None:
                sampler(paired)
        self.fingerprint = fingerprint(
            *fingerprinted(values),
            self.group,
            self.domain,
            *(r.astype(np.int64) for r in self._parts),
            *fields.values(),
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
            *encoder_notes(self.dataset),
        ]

    def _set_aims(self, group: str | None, domain: str | None) -> None:
        """Groups that no classifier can learn, such as pairs, are judged by the nearest neighbour."""
        self.group_title, self.domain_title = group, domain
        if "group_f1" in self._metrics:
            self.kept = Aim(f"'{group}'", "group_f1")
        elif "retrieval_accuracy" in self._metrics:
            reading = "a row's nearest neighbour tells its {} with an accuracy of"
            self.kept = Aim(f"'{group}'", "retrieval_accuracy", reading)
        elif "neighbours_kept" in self._metrics:
            self.kept = Aim("each row's neighbours", "neighbours_kept", "{} survive at a rate of")
        if "domain_f1" in self._metrics:
            self.forgotten = Aim(f"'{domain}'", "domain_f1")

    def _read_groups(self, name: str | None, labels: np.ndarray | None, count: int, partial: bool) -> None:
        options = self.options
        if name is None or labels is None:
            self.group, self.group_names = np.full(count, -1, np.int32), []
            return
        with as_user_error("--group: "):
            refuse_continuous(
                with_numbers(pd.DataFrame({name: labels})), "To keep their effect, give them as --keep."
            )
        if partial:
            self.group, self.group_names = labelled.partial_classes("group", name, labels, options.unlabelled)
        else:
            self.group, self.group_names = labelled.classes("group", name, labels)
        if not options.unlabelled:
            with as_user_error():
                refuse_minus_one(self.group_names, "--unlabelled=-1", "--unlabelled=none")

    def _read_domains(self, source: Source, nuisances: Sequence[str]) -> None:
        self.pairs_cross_domains = bool(nuisances)
        self.domain, self.domain_names = np.zeros_like(self.group), ["all"]
        if nuisances:
            columns = domain_columns(source, nuisances)
            for name, values in columns.items():
                labelled.classes("domain", name, values)  # This refuses a single one.
            self.domain, self.domain_names = numbered_domains(columns)

    def _read_kept(self, source: Source, names: Sequence[str]) -> tuple[dict[str, Any], Kept | None]:
        """Returns the fields of `DomainData` that `--keep` gives, and how it was read."""
        if not names:
            return {}, None
        if not self.pairs_cross_domains:
            raise UserError("--keep protects effects from the removal of domains, so it needs --domain.")
        table = kept_columns(source, names)
        with as_user_error("--"):
            kept = Kept.fit(table, self.domain, self.domain_names)
            strata = kept.strata_of(table, self.domain)
            return {"covariates": kept.covariates(table, self.domain), "strata": strata}, kept

    def _split(self, flags: Mapping[str, str], given: np.ndarray | None) -> tuple[Split, str]:
        """Groups that are too small to divide between the parts are held out whole."""
        name = flags.get("group")
        if self.group.min() < 0:
            strata = np.where(self.group < 0, -1 - self.domain, self.group)
            return labelled.split(flags.get("split", ""), given, strata, self._copies)
        if len(self.group_names) == len(self.group):
            raise UserError(
                f"--group: no two rows share their '{name}', so there are no pairs. Give another."
            )
        whole = not probes.are_classes(self.group)
        strata = np.zeros_like(self.group) if whole else self.group
        parts, note = labelled.split(
            flags.get("split", ""), given, strata, self.group if whole else self._copies
        )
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
        assert isinstance(data, DomainData)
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
        if self.pairs_cross_domains:
            have_neighbours = all(np.bincount(self.domain[rows]).max() > 2 for rows in self._parts[1:])
            metrics += ["domain_f1", "mixing", *(["neighbours_kept"] if have_neighbours else [])]
        return metrics

    @functools.cached_property
    def _components(self) -> Tree:
        return fit_components(self.x, self._parts.train, SHARED_COMPONENTS)

    def _neighbours_kept(self, rows: np.ndarray, encode: Encode | None = None) -> tuple[float, float]:
        """Returns the score of the codes, or without them of the inputs, and its chance level."""
        inputs = projected(self._components, self.x, rows := subsample(rows, _MAX_PROBED))
        return probes.neighbours_kept(inputs, encode(rows) if encode else inputs, self.domain[rows])

    def encoder(self, fitted: Fitted) -> Encode:
        """A model infers the domain of a row only if no training row has it."""
        return functools.partial(fitted.model.codes_in, fitted.weights, self.x, domains=self.domain)

    def data(self, case: Case) -> Dataset:
        return self._paired

    def final_data(self, case: Case) -> Dataset:
        return self._final

    def metric_titles(self) -> dict[str, Metric]:
        return self._titles

    @functools.cached_property
    def _titles(self) -> dict[str, Metric]:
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
        if "neighbours_kept" in self._metrics:
            chances["neighbours_kept"] = self._neighbours_kept(rows)[1]
        return chances

    def closing(self, order: Sequence[Candidate], results: pd.DataFrame) -> list[str]:
        sentences = self._on_the_featured_code(order, results)
        if not self.kept:
            sentences.append("Nothing measures what is kept, which takes a --group for the held-out rows.")
        if not self.forgotten:
            sentences.append("Nothing measures what is forgotten, which takes a --domain.")
        asked_for = [each for each in order if each.method in self.options.methods]
        rivals = [each for each in asked_for if not MODELS[each.method].is_control] or asked_for
        if len(rivals) > 1 or len(self.settings.grid()) > 1:
            wishes = {
                f"keeping the {'groups' if self.group_names else 'neighbourhoods'}": self.kept,
                "forgetting the domains": self.forgotten,
            }
            aim = " while ".join(words for words, measured in wishes.items() if measured)
            among = "Controls aside, " if len(rivals) < len(order) else ""
            sentences.append(
                f"{among}{rivals[0].label} is best at {aim} on the validation rows, so --mode=predict "
                "uses it."
            )
        elif len(asked_for) > 1:
            sentences.append(f"--mode=predict uses {rivals[0].label}, since the other methods are controls.")
        return sentences

    def _on_the_featured_code(self, order: Sequence[Candidate], results: pd.DataFrame) -> list[str]:
        """Says what computes the code, and names the best control for each aim at which it does better."""
        assert self._featured
        featured, (_, fitted) = self._featured
        sentences, controls = [], [each.name for each in order if MODELS[each.method].is_control]
        if featured.method == "nested_vae_plus":
            offsets = ", with each domain's offsets subtracted" if not fitted.weights[0] else ""
            sentences.append(
                f"That code comes from {_SOURCES[fitted.model.code_source(fitted.weights)]}{offsets}."
            )
        for aim in self._aims if featured.name not in controls else ():
            means, metric = self._means(order, results, aim), self.metric_titles()[self.prefix + aim.metric]
            sentences += aims.better_control(means[controls], means[featured.name], metric)
        return [" ".join(sentences)] if sentences else []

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
            for part in parts:
                chances = {
                    name: self._titles[self.prefix + part + name].chance or 0 for name in self._metrics
                }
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
            if "neighbours_kept" in self._metrics:
                found[f"{part}neighbours_kept"] = self._neighbours_kept(rows, encode)[0]
            if new:
                together = None if probes.are_classes(groups) else groups
                found[f"{part}domain_f1"] = _macro_f1(domains, probes.probed(codes, domains, seed, together))
            else:
                found[f"{part}domain_f1"] = _macro_f1(self.domain[rows], probe.predict(encode(rows)))
        return found
