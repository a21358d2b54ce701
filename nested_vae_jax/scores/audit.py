"""The table of `NestedVAE.audit`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score

from nested_vae_jax.pairs.components import SHARED_COMPONENTS
from nested_vae_jax.pairs.sampler import with_singletons
from nested_vae_jax.scores import probes

MAX_ROWS = 5000


def _balanced_accuracy(codes: np.ndarray, labels: np.ndarray, together: np.ndarray | None = None) -> float:
    predicted = probes.probed(codes, labels, 0, together)
    return recall_score(labels, predicted, labels=np.unique(labels), average="macro")


def _of_groups(codes: Mapping[str, np.ndarray], groups: np.ndarray) -> dict[str, dict[str, float]]:
    labelled = np.flatnonzero(groups >= 0)
    if not probes.can_match(groups[labelled]):
        raise ValueError("An audit of groups needs rows that share a group, and rows that do not.")
    rows, table = probes.matched_rows(labelled, groups), {}
    chance = 0.5, probes.retrieval_chance(groups[rows])
    found = {name: probes.matching_scores(own[rows], groups[rows]) for name, own in codes.items()}
    if probes.are_classes(known := groups[labelled]):
        table["group_accuracy"] = {name: _balanced_accuracy(x[labelled], known) for name, x in codes.items()}
        table["group_accuracy"]["chance"] = 1 / len(np.unique(known))
    for metric, level in zip(probes.MATCHING, chance, strict=True):
        table[metric] = {name: own[metric] for name, own in found.items()} | {"chance": level}
    return table


def _of_domains(
    codes: Mapping[str, np.ndarray], domains: np.ndarray, groups: np.ndarray | None
) -> dict[str, dict[str, float]]:
    if not probes.can_match(domains):
        raise ValueError("An audit of domains needs rows from two or more, and two rows that share one.")
    if groups is not None:
        groups = with_singletons(groups)
    together = None if groups is None or probes.are_classes(groups) else groups
    return {
        "domain_accuracy": {name: _balanced_accuracy(own, domains, together) for name, own in codes.items()}
        | {"chance": 1 / len(np.unique(domains))},
        "mixing": {name: probes.mixing(own, domains, groups) for name, own in codes.items()} | {"chance": 1},
    }


def _of_neighbours(
    codes: Mapping[str, np.ndarray], inputs: np.ndarray, domains: np.ndarray
) -> dict[str, float]:
    found = {name: probes.neighbours_kept(inputs, own, domains) for name, own in codes.items()}
    return {name: kept for name, (kept, _) in found.items()} | {"chance": found["code"][1]}


def audited(
    code: np.ndarray, components: np.ndarray, groups: np.ndarray | None, domains: np.ndarray | None
) -> pd.DataFrame:
    """Returns a row for each score, and columns for the code, as many of the `components`, and chance."""
    codes = {"code": code, "pca": components[:, : code.shape[1]]}
    table = {} if groups is None else _of_groups(codes, groups)
    if domains is not None:
        table |= _of_domains(codes, domains, groups)
        table["neighbours_kept"] = _of_neighbours(codes, components[:, :SHARED_COMPONENTS], domains)
    return pd.DataFrame(table).T.rename_axis("score")
