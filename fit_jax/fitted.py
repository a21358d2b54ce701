"""A trained model with its preprocessing, and the description in its file."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fit_jax.data import kinds
from fit_jax.data.dataset import Dataset, Input
from fit_jax.data.kinds.base import Encoding
from fit_jax.migrations import from_format_2
from fit_jax.model import Family, Model, Weights
from fit_jax.saved import read_model, write_model
from fit_jax.settings import with_tuples
from sweep_jax import CheckpointError, Failure, Result


@dataclass(frozen=True)
class Fitted:
    """A model with all that it learned.

    Attributes:
        model: The method and its settings.
        weights: Its parameters and other state.
        encodings: How each input is prepared for it.
        layouts: Where each input lies in a table.
        results: The runs that the engine trained for it. A model from a file has none.
        notes: Whatever the front end that trained it wants saved, in JSON's types.
    """

    model: Any
    weights: Weights
    encodings: Sequence[Encoding]
    layouts: Mapping[str, Mapping[str, Any]]
    results: Sequence[Result] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def failure(self) -> Failure | None:
        return next((result.failure for result in self.results if result.failure), None)

    def encode(self, inputs: Mapping[str, Any], **known: Any) -> Dataset:
        """Returns new rows as the model reads them. `known` holds other fields of the `Dataset`."""
        return Dataset({name: Input(x, "") for name, x in inputs.items()}, **known).encoded(self.encodings)

    def exported(self) -> Weights:
        """Returns the weights that a file needs."""
        return self.model.exported(self.weights)

    def save(self, path: str | Path, family: Family) -> None:
        model: Model = self.model
        description = {
            "method": model.name,
            "settings": model.settings(),
            "recipe": model.recipe(),
            "problem": model.problem.described(),
            "encodings": [kinds.described(encoding) for encoding in self.encodings],
            "layouts": self.layouts,
            "notes": self.notes,
        }
        write_model(path, family.name, description, self.exported())

    @classmethod
    def load(cls, path: str | Path, family: Family, **own_code: Any) -> "Fitted":
        """Reads a model file. `own_code` holds the networks of the user's own, which no file can hold."""
        version, saved, weights = read_model(path, family.name)
        for step in sorted(family.migrations):
            if step >= version:
                saved, weights = family.migrations[step](saved, weights)
        saved = from_format_2(saved) if version < 3 else saved
        needed = {saved["method"], *(encoding["kind"] for encoding in saved["encodings"])}
        if lacking := needed - family.models.keys() - kinds.KINDS.keys():
            raise CheckpointError(f"{path} needs '{lacking.pop()}'. Upgrade this package to read it.")
        if unknown := sorted(saved["settings"].keys() - family.settings().keys()):
            message = f"{path} has settings that this version lacks and leaves out: {', '.join(unknown)}."
            warnings.warn(message, stacklevel=3)
        config = with_tuples(saved["settings"])
        problem = family.problem.restored(saved["problem"], path, **own_code)
        model = family.create(saved["method"], config | {"recipe": saved["recipe"]}, problem)
        encodings = [kinds.restored(encoding) for encoding in saved["encodings"]]
        return cls(model, weights, encodings, saved["layouts"], notes=saved["notes"])
