"""The sentiment pickles of MMSA, MulT and MultiBench: a dictionary of arrays for each part of the split."""

from pathlib import Path
from typing import Any

import numpy as np

from experiments.harness.errors import UserError, choices
from experiments.readers.clips import ROLES, Clips, Request, cleaned, in_order, sentiments, texts
from experiments.readers.labelled import SPLITS
from experiments.readers.pickles import read_pickle
from experiments.readers.sequences import Masked, ragged
from fit_jax.frames import Frames


class _Parts:
    """Hands out each array once, as a list of all clips' rows, and forgets it."""

    def __init__(self, path: Path) -> None:
        contents, self._path = read_pickle(path), path
        entries = contents.items() if isinstance(contents, dict) else ()
        self._parts = {
            str(part): {str(key).strip().casefold(): rows for key, rows in arrays.items()}
            for part, arrays in entries
            if str(part).casefold() in SPLITS and isinstance(arrays, dict)
        }
        if not self._parts:
            raise UserError(
                f"{path} is not a sentiment pickle: it needs dictionaries 'train', 'valid' and 'test'."
            )
        self.names = [key for key in next(iter(self._parts.values())) if self._everywhere(key)]
        self._first: dict[str, tuple[str, int]] = {}

    def _everywhere(self, key: str) -> bool:
        return all(isinstance(arrays.get(key), list | np.ndarray) for arrays in self._parts.values())

    def take(self, flag: str, name: str) -> list[Any]:
        if name not in self.names:
            raise UserError(f"--{flag}: {self._path} lacks '{name}' in a part. {choices(name, self.names)}")
        rows: list[Any] = []
        for part, arrays in self._parts.items():
            other, count = self._first.setdefault(part, (name, len(arrays[name])))
            if len(arrays[name]) != count:
                raise UserError(
                    f"In '{part}' of {self._path}, '{name}' has {len(arrays[name])} clips and '{other}' has "
                    f"{count}. Their rows cannot be matched, so rebuild the file."
                )
            rows.extend(arrays.pop(name))
        self.names.remove(name)
        if not rows:
            raise UserError(f"{self._path} holds no clips.")
        return rows

    def optional(self, name: str) -> list[Any] | None:
        return self.take("data", name) if name in self.names else None

    def split(self) -> np.ndarray:
        return np.repeat(list(self._first), [count for _, count in self._first.values()])


def _tokens(path: Path, rows: list[Any] | None) -> tuple[Frames, Masked] | tuple[None, None]:
    """Returns the tokens, padded at the end, and where the file has them. MMSA-FET can pad at the start."""
    if rows is None:
        return None, None
    if len({np.shape(row) for row in rows}) > 1 or np.shape(rows[0])[:-1] != (3,):
        raise UserError(f"'text_bert' of {path} must be N×3×T: token numbers, mask and segments.")
    numbers, mask, _ = np.stack(rows, axis=1)
    if not np.isin(mask, (0, 1)).all() or (np.count_nonzero(np.diff(mask), axis=1) > 1).any():
        raise UserError(f"The mask in 'text_bert' of {path} must be ones, with zeros before or after them.")
    starts, lengths = mask.argmax(axis=1), mask.sum(axis=1).astype(np.int32)
    places = (starts[:, None] + np.arange(mask.shape[1])) % mask.shape[1]
    return Frames(np.take_along_axis(numbers, places, 1).astype(np.int32), lengths), Masked(starts, lengths)


def _videos(ids: np.ndarray) -> np.ndarray | None:
    """MMSA's ids have the form `video$_$clip`."""
    videos, separators, _ = np.char.partition(ids, "$_$").T
    return videos if (separators != "").all() else None


def read_clips(path: Path, request: Request) -> Clips:
    if request.split:
        raise UserError(f"--split: {path} has its own split. Leave the flag out.")
    parts = _Parts(path)
    text, *others = in_order(name.casefold() for name in request.modalities or ROLES)
    only_words = text not in parts.names and not {"raw_text", "text_bert"}.isdisjoint(parts.names)
    bert = request.bert or text in ("raw_text", "text_bert") or (only_words and not request.modalities)
    # The mask gives the text's lengths, and those of whatever has the text's time axis.
    (tokens, shared), transcripts = _tokens(path, parts.optional("text_bert")), parts.optional("raw_text")
    if bert and tokens is None and transcripts is None:
        raise UserError(f"BERT needs 'text_bert' or 'raw_text', and {path} has neither. Use its stored text.")
    numeric = others if bert else [text, *others]
    features = {name: ragged(name, parts.take("modalities", name)) for name in numeric}
    split, stored_ids = parts.split(), parts.optional("id")
    ids = texts(stored_ids or [f"{part}_{row}" for row, part in enumerate(split)])
    usual_label = "regression_labels" if "regression_labels" in parts.names else "labels"
    label = request.label.casefold() or usual_label
    labels = sentiments(label, parts.take("label", label), ids.tolist()) if request.labelled else None
    lengths = {name: rows for name in features if (rows := parts.optional(f"{name}_lengths"))}
    if bert and tokens and any(len(clips[0]) != tokens.values.shape[1] for clips in features.values()):
        shared = None
    modalities, aligned = cleaned(features, lengths, shared, ids.tolist(), text)
    return Clips(
        *(ids, modalities, aligned and not (bert and lengths), labels, split, _videos(ids)),
        transcripts=texts(transcripts) if bert and transcripts else None,
        tokens=tokens if bert else None,
    )
