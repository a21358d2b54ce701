"""CMU-MultimodalSDK's `.csd` files: one HDF5 file of timed features for each feature set."""

import re
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from experiments.harness.errors import UserError, choices
from experiments.readers.clips import ROLES, Clips, Request, in_order, role, sentiments, texts
from experiments.readers.paths import reading
from experiments.readers.sequences import Ragged, check_widths, padded, report, report_non_finite

_TOUCH = 1e-4  # seconds. A shorter overlap is rounding.
_MAX_BYTES = 10**9


class _Timed(NamedTuple):
    features: np.ndarray
    intervals: np.ndarray

    def where(self, kept: Any) -> "_Timed":
        return _Timed(self.features[kept], self.intervals[kept])

    def overlaps(self, intervals: np.ndarray) -> np.ndarray:
        """Returns which frames overlap each of n intervals, n×frames."""
        starts, ends = self.intervals.T
        return np.minimum(intervals[:, 1:], ends) - np.maximum(intervals[:, :1], starts) > _TOUCH

    def within(self, interval: np.ndarray) -> "_Timed":
        """Returns the frames that lie mostly inside the interval, or else the frame that contains it."""
        (starts, ends), middles = self.intervals.T, self.intervals.mean(axis=1)
        inside = (middles >= interval[0]) & (middles < interval[1])
        return self.where(inside if inside.any() else (starts <= interval.mean()) & (interval.mean() < ends))


class _File:
    """`widths` has an entry for each video, or for each clip `video[k]` where the SDK has cut them."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.stem
        with reading(path, "a .csd file", IndexError, AttributeError), h5py.File(path) as file:
            self._root = f"{list(file)[0]}/data"  # noqa: RUF015
            entries = {key: entry["features"] for key, entry in file[self._root].items()}
            self.widths = {key: features.shape[-1] for key, features in entries.items() if features.size}
            self.written = entries[list(self.widths)[0]].dtype.kind in "SO"  # noqa: RUF015
        self.is_label = "label" in f"{self.name} {self._root}".casefold()
        self.role = role(self.name) or role(self._root)

    def read(self, key: str) -> _Timed:
        with reading(f"{key} of {self.path}", "timed features", AttributeError), h5py.File(self.path) as file:
            stored = [file[self._root][key][name] for name in _Timed._fields]
            if (size := sum(array.nbytes for array in stored)) > _MAX_BYTES:
                raise ValueError(f"it declares {size / 1e9:,.0f} GB, and the most for one video is 1 GB")
            features, intervals = (array[()] for array in stored)
            timed = _Timed(features.reshape(-1, self.widths[key]), intervals.reshape(-1, 2).astype(float))
            if len(timed.features) != len(timed.intervals):
                raise ValueError(f"{len(timed.features)} rows have {len(timed.intervals)} intervals")
        return timed


def _named(flag: str, name: str, files: list[_File]) -> _File:
    wanted = name.casefold().removesuffix(".csd")
    exact = [f for f in files if f.name.casefold() == wanted]
    found = exact or [f for f in files if wanted in f.name.casefold()]
    if len(found) != 1:
        known = choices(name, (f.name for f in files))
        raise UserError(f"--{flag}: '{name}' matches {len(found)} files. {known}")
    return found[0]


def _only(flag: str, what: str, files: list[_File]) -> _File | None:
    if len(files) > 1:
        known = choices("", (f.name for f in files))
        raise UserError(f"Several files hold {what}, so give --{flag}. {known}")
    return files[0] if files else None


def _choose(path: Path, request: Request) -> tuple[_File, _File | None, dict[str, _File], bool]:
    """Returns the files of labels, words and numeric modalities, and whether the text is left to BERT."""
    folder = path if path.is_dir() else path.parent
    files = [_File(file) for file in sorted(folder.glob("[!.]*")) if file.suffix.casefold() == ".csd"]
    if not files:
        raise UserError(f"--data: {folder} holds no .csd file. For a pickle or an .npz, give its own path.")
    labels = [_named("label", request.label, files)] if request.label else [f for f in files if f.is_label]
    if (label := _only("label", "labels", labels)) is None:
        raise UserError(f"{folder} has no .csd file of labels, which mark the clips. Add it or give --label.")
    files = [f for f in files if f is not label and not f.is_label]
    if request.modalities:
        named = {f.name: f for f in (_named("modalities", name, files) for name in request.modalities)}
        chosen = [named[name] for name in in_order(named)]
    else:
        found = [_only("modalities", r, [f for f in files if f.role == r and not f.written]) for r in ROLES]
        chosen = [f for f in found if f]
    spoken = [f for f in chosen if f.written] or [f for f in files if f.written and f.role == "text"]
    words = _only("modalities", "words", spoken)
    stored = bool(chosen) and not chosen[0].written and (bool(request.modalities) or chosen[0].role == "text")
    if words is None and (request.bert or not stored):
        cure = "Add it, or name word vectors in --modalities."
        raise UserError(f"{folder} has no .csd file of timed words. {cure}")
    if words is None:
        warnings.warn(f"{folder} has no file of timed words, so pauses count as words.", stacklevel=1)
    numeric = [f for f in (chosen[1:] if stored and request.bert else chosen) if not f.written]
    for file in numeric:
        check_widths(file.name, {f"video {key}": width for key, width in file.widths.items()})
    return label, words, {f.name: f for f in numeric}, request.bert or not stored


def _frames(timed: _Timed, words: np.ndarray | None, most: int) -> np.ndarray:
    """Averages the frames that overlap each word. Without words, it averages them down to `most` frames."""
    if words is not None:
        weights = timed.overlaps(words)
        return weights @ timed.features / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    if len(timed.features) > most:
        return np.stack([window.mean(axis=0) for window in np.array_split(timed.features, most)])
    return timed.features if len(timed.features) else np.zeros((1, timed.features.shape[1]))


def read_clips(path: Path, request: Request) -> Clips:
    """`path` is the folder of files, or one of them. A label's interval makes a clip."""
    label, spoken, files, bert = _choose(path, request)
    clock, text = spoken or next(iter(files.values())), "" if bert else next(iter(files))
    ids, values, transcripts, counts = [], [], [], []
    features: dict[str, Ragged] = {name: [] for name in files}
    non_finite: dict[str, list[int]] = {name: [] for name in files}
    lost: dict[str, list[str]] = defaultdict(list)
    for key in label.widths:
        marks = label.read(key)
        names = [key] if key.endswith("]") else [f"{key}[{k}]" for k in range(len(marks.features))]
        if lacking := [file.name for file in (clock, *files.values()) if key not in file.widths]:
            lost[f"are missing from {lacking[0]}"] += names
            continue
        words, tracks = clock.read(key), {name: file.read(key) for name, file in files.items()}
        words = words.where(np.diff(words.intervals)[:, 0] > _TOUCH)
        if spoken:
            words = words.where(~np.isin(texts(words.features), ("sp", "")))
        for name, value, interval in zip(names, *marks, strict=False):
            if not len((own := words.within(interval)).features):
                lost["have no word"].append(name)
                continue
            ids.append(name)
            values.append(value)
            counts.append(len(own.features))
            own = own.where(np.arange(len(own.features)) < request.max_words)
            if bert:
                transcripts.append(" ".join("".join(word.split()) for word in texts(own.features)))
            for modality, track in tracks.items():
                by_word = own.intervals if request.align or modality == text else None
                near = track.where(track.overlaps(interval[None] if by_word is None else by_word).any(axis=0))
                finite = np.isfinite(near.features)
                non_finite[modality].append(int(np.sum(~finite)))
                clean = near._replace(features=np.where(finite, near.features, 0))
                features[modality].append(_frames(clean, by_word, request.max_frames).astype(np.float32))
    for problem, names in lost.items():
        warnings.warn(f"{len(names):,} clips {problem}, and are left out (first: {names[0]}).", stacklevel=1)
    if not ids:
        raise UserError(f"The .csd files of {path} have no clip in common. Use the files of one data set.")
    report(np.array(counts) > request.max_words, ids, f"were cut to --max_words={request.max_words}")
    modalities: dict[str, Any] = {}
    for name, clips in features.items():
        report_non_finite(name, np.array(non_finite[name]), ids)
        modalities |= padded({name: clips}, [len(clip) for clip in clips], ids)
    return Clips(
        *(np.array(ids), modalities, request.align, sentiments(label.name, values, ids)),
        videos=np.array([re.sub(r"\[\d+\]$", "", name) for name in ids]),
        transcripts=np.array(transcripts) if bert else None,
    )
