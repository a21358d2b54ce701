"""What a fitted model's experts make of a block of rows, and their fusion for any set of the modalities."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy

from mrlns_jax.experts.base import Expert, ExpertOutputs
from mrlns_jax.experts.features import Arrays, in_form, within_limits
from mrlns_jax.plus import fusion
from mrlns_jax.plus.labels import LabelScale

Experts = Mapping[str, Expert]


def expert_outputs(experts: Experts, models: Arrays, xs: list[np.ndarray]) -> ExpertOutputs:
    """What F families make of some rows: B×F×M×K own outputs, and B×F×K joint ones.

    A value beyond its column's training range counts as the end of that range, so no expert extrapolates.
    """
    xs = within_limits(models["limits"], xs)
    forms = {form: in_form(form, models, xs) for form in {expert.form for expert in experts.values()}}
    found = [e.outputs(models[name], [x.astype(float) for x in forms[e.form]]) for name, e in experts.items()]
    rescaled = LabelScale.of(models["labels"]).from_experts if "labels" in models else np.asarray
    own = rescaled(np.stack([own for own, _ in found], axis=1))
    return own, lambda seen: rescaled(np.stack([joint(seen) for _, joint in found], axis=1))


class Fused(NamedTuple):
    """B×K outputs, and the held-out loss of their patterns, which for values is the variance."""

    outputs: np.ndarray
    loss: np.ndarray


class Opinions:
    """Applies the experts to B rows once. Each method then takes a B×M mask of the modalities to use."""

    def __init__(self, experts: Experts, weights: Arrays, xs: list[np.ndarray]) -> None:
        self._families, self._weights = list(experts), weights
        self._own, self._joint = expert_outputs(experts, weights["experts"], xs)

    def fused(self, seen: np.ndarray, places: np.ndarray | None = None) -> Fused:
        """Fuses as if the other modalities were hidden at random. `places` picks other weights."""
        places = fusion.slots(seen) if places is None else places
        fitted = fusion.weights_at(self._weights["fusion"], self._families, places)
        joint = self._joint(seen) if fitted["experts"][..., -1].any() else 0 * self._own[:, :, 0]
        return Fused(fusion.fused(fitted, fusion.stacked(self._own, joint, seen)), fitted["loss"])

    def expected(self, present: np.ndarray) -> np.ndarray:
        """Fuses for rows that really have just these modalities, by what their like showed in training."""
        outputs = self.fused(present, fusion.real_slots(present, self._weights["real_patterns"])).outputs
        return self.shifted(outputs, present)

    def shifted(self, outputs: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Adds what the absence of some modalities tells, and keeps values within the training range."""
        outputs = outputs + fusion.absences(present) @ self._weights["absence"]
        if "labels" not in self._weights["experts"]:
            return scipy.special.log_softmax(outputs, axis=-1)
        scale = LabelScale.of(self._weights["experts"]["labels"])
        return scale.for_fusion(scale.from_fusion(outputs))
