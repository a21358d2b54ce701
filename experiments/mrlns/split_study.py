"""An experiment on a file's rows, split into training, validation and test."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.harness.errors import UserError
from experiments.harness.study import Case, Trained
from experiments.mrlns.study import ModalityStudy
from experiments.readers.labelled import Split
from mrlns_jax.baselines.linear import fit_linear
from mrlns_jax.fitted import Fitted
from mrlns_jax.frames import pooled
from mrlns_jax.inference import block_size
from mrlns_jax.model import Weights, averaged, exported
from mrlns_jax.scaling import Scaling
from sweep_jax import Result, memory
from sweep_jax.blocks import by_blocks, take

OPTIMISM = "Each run keeps its best epoch on the validation rows, so scores there are a little optimistic."

_LINEAR_BYTES = 24  # for each feature of each row


def scaled(scalings: Sequence[Scaling], modalities: Sequence[Any], data: str) -> tuple[Any, ...]:
    """The modalities of the file `data` as a model takes them."""
    if len(modalities) != len(scalings):
        names = ", ".join(scaling.name for scaling in scalings)
        raise UserError(f"--data: {data} gives {len(modalities)} modalities, but the model needs {names}.")
    try:
        return tuple(scaling.apply(x) for scaling, x in zip(scalings, modalities, strict=True))
    except ValueError as error:
        raise UserError(f"--data: in {data}, {error} Give a file with the same features.") from error


class SplitStudy(ModalityStudy):
    """Subclasses set `target`, and then call `prepare`. `model_notes` go into exported models."""

    model_notes: Mapping[str, Any] = {}

    def prepare(
        self, scalings: Sequence[Scaling], inputs: Sequence[Any], truth: np.ndarray, split: Split
    ) -> None:
        self._scalings, self._truth, self._split = scalings, truth, split
        self.names, self.valid_rows = [scaling.name for scaling in scalings], split.valid
        self.check()
        if "linear" in self.options.methods:
            width = sum(s.shape[-1] if s.sequence else math.prod(s.shape) for s in scalings)
            memory.require(_LINEAR_BYTES * len(truth) * width, "linear", "Name --methods without it.")
        self.inputs, self.labels = scaled(scalings, inputs, self.options.data), self.target.encode(truth)
        self.preprocessing = {
            "modalities": {s.name: asdict(s) for s in scalings},
            "label": asdict(self.target),
        }

    def train_rows(self, case: Case) -> np.ndarray:
        return self._split.train

    def evaluate(self, case: Case, result: Result | None) -> dict[str, float]:
        weights, (_, valid, test) = self._weights(result), self._split
        validation = self.scores(
            self.inference(case).outputs(weights, self.inputs, valid), self._truth[valid]
        )
        return self.audited_scores(case, weights, self.inputs, test, self._truth[test]) | {
            f"valid_{name}": value for name, value in validation.items()
        }

    def mismatch(self, preprocessing: Mapping[str, Any]) -> str:
        for own, saved in zip(self._scalings, preprocessing["modalities"].values(), strict=False):
            if own.shape[-1] != (width := saved["shape"][-1]):
                return f": '{own.name}' has {own.shape[-1]} features, but the model was trained on {width}"
        return ""

    def export(self, run: Trained, path: Path) -> None:
        (case, result), bert = run, self.text_encoder.sizes if self.text_encoder else None
        model = self.config(**case.swept), self.target, self._scalings, exported(self._weights(result))
        Fitted(case.method, *model, bert, notes=self.model_notes).save(path)

    def _weights(self, result: Result | None) -> Weights:
        return self._linear if result is None else averaged(result.params, result.state)

    @functools.cached_property
    def _linear(self) -> Weights:
        means = jax.jit(lambda block: [pooled(x) for x in block])
        rows = np.arange(len(self.labels))
        features = by_blocks(lambda own: means(take(self.inputs, own)), rows, block_size(self.inputs))
        return fit_linear(np.hstack(features), self.labels, *self._split[:2], self.target.task)
