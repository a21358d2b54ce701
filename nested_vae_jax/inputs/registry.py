"""What a model records of its data, so that new rows can be checked against it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fit_jax.data.faults import listed
from fit_jax.data.kinds.counts import Counts
from fit_jax.fitted import Fitted
from nested_vae_jax.domains.covariates import Kept
from nested_vae_jax.domains.mapping import with_domains
from nested_vae_jax.inputs.corrected import correction_of
from nested_vae_jax.inputs.scales import refuse_another_scale

_MIN_ROWS = 3


@dataclass(frozen=True)
class Registry:
    """A part of a model's notes, in JSON's types. That of a model of format 1 or 2 is empty.

    Attributes:
        domains: The name of each domain, by its number.
        scale: What `scale_of` said of the training rows.
        kept: The fields of `Kept`, if anything was to be kept.
    """

    domains: Sequence[str] = ()
    scale: Mapping[str, Any] = field(default_factory=dict)
    kept: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        return cls(**fitted.notes.get("registry", {}))

    def notes(self) -> dict[str, Any]:
        return {"registry": asdict(self)}

    def numbers(self, domains: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Converts domains that index `names` to the model's own numbers, and new ones to −1."""
        known = {name: number for number, name in enumerate(self.domains)}
        return np.array([known.get(name, -1) for name in names])[domains]


def check_scale(fitted: Fitted, values: Any) -> None:
    """Refuses new values that are on another scale than the model's training rows."""
    refuse_another_scale(Registry.of(fitted).scale, values, isinstance(fitted.encodings[0], Counts))


def known_names(fitted: Fitted) -> list[str]:
    """Returns the names of the domains that the model has offsets for, or else of those that it saw."""
    names, correction = Registry.of(fitted).domains, fitted.model.correction(fitted.weights)
    return list(names) if correction is None else [names[number] for number in correction.numbers]


def known_domains(fitted: Fitted, domains: np.ndarray, names: Sequence[str], cure: str) -> np.ndarray | None:
    """Returns the model's numbers for the domains, or None if it has no offsets. New ones are refused."""
    if fitted.model.correction(fitted.weights) is None:
        return None
    if new := [name for name in names if name not in set(known_names(fitted))]:
        raise ValueError(
            f"The model knows the domains {listed(known_names(fitted))}, but not {listed(new)}. {cure}"
        )
    return Registry.of(fitted).numbers(domains, names)


def extended(
    fitted: Fitted, values: Any, domains: np.ndarray, names: Sequence[str], keep: pd.DataFrame | None
) -> Fitted:
    """Returns a model that also knows the new ones among the rows' domains, which index `names`."""
    correction, registry, known = correction_of(fitted), Registry.of(fitted), set(known_names(fitted))
    if not (new := [name for name in names if name not in known]):
        return fitted
    if len(small := [name for name in new if np.sum(domains == names.index(name)) < _MIN_ROWS]):
        raise ValueError(
            f"The new domains {listed(small)} have fewer than {_MIN_ROWS} rows, which cannot show their "
            "offsets. Give more rows, or leave `domains` out of `transform` to use the most similar domain."
        )
    covariates, strata = None, np.full(len(domains), -1)
    if keep is not None:
        kept = Kept(**registry.kept) if registry.kept else Kept((), (), {}, ())
        if len(kept.columns) == 1 == keep.shape[1]:
            keep = keep.set_axis(list(kept.columns), axis=1)
        if not kept.columns or set(kept.columns) - set(keep):
            raise ValueError(
                f"keep needs the columns that the model was fitted with: {listed(kept.columns) or 'none'}."
            )
        covariates, strata = kept.covariates(keep, domains), kept.strata_of(keep, domains)[domains]
    registry = replace(registry, domains=[*registry.domains, *new])
    (x,) = fitted.encode({"X": values}).values
    correction = with_domains(correction, x, registry.numbers(domains, names), covariates, strata)
    weights = fitted.weights[0], fitted.weights[1] | {"correction": correction.stored()}
    return replace(fitted, weights=weights, notes={**fitted.notes, **registry.notes()})
