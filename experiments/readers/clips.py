"""What every sentiment file becomes, and how its arrays are told apart."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.readers.sequences import Ragged, padded
from fit_jax.frames import Frames

ROLES = {
    "text": "text|glove|word|bert|language",
    "audio": "audio|acoustic|covarep|smile",
    "vision": "vision|visual|video|face",
}


@dataclass(frozen=True)
class Request:
    """The flags that say what to read. Empty ones are found in the file. Predicting needs no labels."""

    modalities: Sequence[str] = ()
    label: str = ""
    split: str = ""
    bert: bool = False
    align: bool = True
    max_words: int = 50
    max_frames: int = 500
    labelled: bool = True


@dataclass(frozen=True)
class Clips:
    """N clips. `split` holds each one's part, if the file says.

    `modalities` has the text first, unless that is still `transcripts` or BERT's `tokens`.
    """

    ids: np.ndarray
    modalities: dict[str, Frames]
    aligned: bool
    labels: np.ndarray | None = None
    split: np.ndarray | None = None
    videos: np.ndarray | None = None
    transcripts: np.ndarray | None = None
    tokens: Frames | None = None


def role(name: str) -> str | None:
    matches = [role for role, words in ROLES.items() if re.search(words, name.casefold())]
    return matches[0] if len(matches) == 1 else None


def in_order(given: Iterable[str]) -> list[str]:
    """Sorts names as text, audio and vision if they tell which is which, and otherwise keeps their order."""
    names = list(given)
    roles = {role(name): name for name in names}
    all_known = len(roles.keys() - {None}) == len(names)
    return [roles[key] for key in ROLES if key in roles] if all_known else names


def texts(values: Iterable[Any]) -> np.ndarray:
    """Converts strings, bytes or numbers to text. An id in several columns is joined with underscores."""

    def text(value: Any) -> str:
        if np.ndim(value):
            return "_".join(map(text, value))
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    return np.array([text(value) for value in values])


def sentiments(name: str, rows: Iterable[Any], ids: Sequence[str]) -> np.ndarray:
    """Returns each clip's first label."""
    firsts = [next(iter(np.ravel(row)), None) for row in rows]
    labels = np.asarray(pd.to_numeric(pd.Series(firsts), errors="coerce"), np.float32)
    if (bad := ~np.isfinite(labels)).any():
        raise UserError(
            f"'{name}' has a missing label, or one that is not a number, for {bad.sum()} clips (first: "
            f"{ids[int(bad.argmax())]}). Remove those clips."
        )
    return labels


def cleaned(
    features: Mapping[str, Ragged], lengths: Mapping[str, Any], shared: Any, ids: Sequence[str], text: str
) -> tuple[dict[str, Frames], bool]:
    """Returns the padded modalities, and whether they are aligned. `shared` serves those not in `lengths`.

    Sequences are aligned if they are padded to one length and none has lengths of its own that differ.
    """
    steps = {name: [len(clip) for clip in clips] for name, clips in features.items()}
    sequences = [name for name in features if max(steps[name]) > 1]
    stored = {name: lengths.get(name, shared) for name in sequences}
    aligned = bool(sequences) and all(
        steps[name] == steps[sequences[0]] and np.array_equal(stored[name], stored[sequences[0]])
        for name in sequences
    )
    group = {name: features[name] for name in sequences}
    found = padded(group, stored[sequences[0]], ids, text) if aligned else {}
    for name in features:
        if name not in found:
            own = lengths.get(name, shared if name == text else None) if name in sequences else None
            found |= padded({name: features[name]}, own, ids, text)
    return {name: found[name] for name in features}, aligned and len(sequences) == len(features)
