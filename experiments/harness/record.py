"""What a run folder fixes when it is first trained, so that nothing is fitted a second time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from experiments.harness.errors import as_user_error
from fit_jax.data import kinds
from fit_jax.data.dataset import Dataset


class Record(dict[str, Any]):
    """The encodings and the audit, in JSON's types. A new folder's starts empty."""

    def keep(self, name: str, make: Callable[[], Any]) -> Any:
        """Returns the recorded entry. If there is none yet, `make` gives it."""
        if name not in self:
            self[name] = make()
        return self[name]

    def encoded(self, data: Dataset, entry: str = "modalities") -> Dataset:
        """Encodes the data as recorded, or else by its training rows."""
        with as_user_error("--data: "):
            saved = self.keep(
                entry, lambda: {each.name: kinds.described(each) for each in data.fit_encodings()}
            )
            pairs = zip(saved.values(), data.inputs, strict=False)
            return data.encoded([replace(kinds.restored(each), name=name) for each, name in pairs])
