"""Checks the arguments of `NestedVAE.fit` against each other, and joins them into its data."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fit_jax.data.copies import together
from fit_jax.data.dataset import Input
from fit_jax.data.forms import row_count
from fit_jax.data.review import warn_of_suspects
from fit_jax.data.splits import Split
from nested_vae_jax.domains.covariates import Kept
from nested_vae_jax.inputs import labels
from nested_vae_jax.inputs.registry import Registry
from nested_vae_jax.inputs.scales import scale_of
from nested_vae_jax.pairs.data import DomainData


def training_data(
    X: Any, given: Input, groups: np.ndarray | None, domains: Any, pairs: Any, keep: Any
) -> tuple[DomainData, Registry]:
    """Returns the data before it is encoded, and what the model records of it.

    `given` holds the values of the user's `X`, and `groups` are already numbers.
    """
    if (groups is None and domains is None) == (pairs is None):
        message = "Give `groups`, `domains` or both, or else `pairs`."
        if pairs is None:
            message += " In a pipeline this requires y to be passed, but the target y is None."
        raise ValueError(message)
    count, recorded = row_count(given.values), Registry(scale=scale_of(given.values))
    # Only held-out labels could be flattered by copies, and finding those takes a pass over all values.
    copies = None if groups is None and pairs is None else together([given.values], None, given.column_kinds)
    if domains is not None:
        domains, names = labels.named_domains(labels.labels_of(X, "domains", domains), count)
        recorded = replace(recorded, domains=names)
    if pairs is not None:
        pairs, groups = labels.linked(pairs, count)
    elif groups is None:
        groups = np.full(count, -1, np.int32)
    elif groups.max() < 1 and (domains is None or groups.min() == 0):
        raise ValueError("groups has only one class, so its pairs share nothing that others lack.")
    data = DomainData({"X": given}, Split(np.arange(count)), None, groups, domains, pairs, copies=copies)
    if keep is not None:
        if domains is None:
            raise ValueError("`keep` protects effects from the removal of domains, so it needs `domains`.")
        table = labels.kept_table(labels.labels_of(X, "keep", keep), count)
        kept = Kept.fit(table, domains, recorded.domains)
        data = replace(
            data, covariates=kept.covariates(table, domains), strata=kept.strata_of(table, domains)
        )
        recorded = replace(recorded, kept=asdict(kept))
    warn_of_suspects(data)
    return data, recorded
