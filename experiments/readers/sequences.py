"""From each clip's frames, however they are padded, to one clean array per modality."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from experiments.harness.errors import UserError
from fit_jax.frames import Frames
from sweep_jax import memory

Ragged = list[np.ndarray]  # T×D for each clip
_Group = Mapping[str, Ragged]  # modalities that share their time axis


class Masked(NamedTuple):
    """What a mask says for certain: where each clip's real frames start, and how many there are."""

    starts: np.ndarray
    lengths: np.ndarray


def report(bad: np.ndarray, ids: Sequence[str], problem: str) -> None:
    if bad.any():
        first = ids[int(bad.argmax())]
        warnings.warn(f"{bad.sum():,} of {len(bad):,} clips {problem} (first: {first}).", stacklevel=2)


def check_widths(name: str, widths: Mapping[str, int]) -> None:
    """Raises unless all clips or videos have one number of features."""
    usual = Counter(widths.values()).most_common(1)[0][0]
    for entry, width in widths.items():
        if width != usual:
            cure = "Extract that one again, or remove it."
            raise UserError(f"'{name}' has {width} features in {entry}, and {usual} elsewhere. {cure}")


def ragged(name: str, rows: Any) -> Ragged:
    """Returns a view of each clip in an N×T×D or N×D array, or in a list. A vector is one frame."""
    clips = [np.asarray(row) for row in rows]
    if odd := [clip for clip in clips if clip.dtype.kind not in "biuf" or clip.ndim > 2 or not clip.size]:
        raise UserError(
            f"'{name}' holds {odd[0].dtype} values of shape {odd[0].shape} for a clip. It needs numbers: "
            "frames × features, or one vector."
        )
    return [np.atleast_2d(clip) for clip in clips]


def _extents(clips: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each clip's non-zero frames start and stop, or (T, 0) if it has none."""
    used = [np.flatnonzero(clip.any(axis=1)) for clip in clips]
    pairs = [(at[0], at[-1] + 1) if len(at) else (len(clip), 0) for at, clip in zip(used, clips, strict=True)]
    return tuple(np.array(pairs).T)


def _real_frames(group: _Group, stored: Any, ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the start and the length of each clip's real frames."""
    name, steps = next(iter(group)), np.array([len(clip) for clip in next(iter(group.values()))])
    firsts, stops = np.stack([_extents(clips) for clips in group.values()], axis=1)
    first, stop = firsts.min(axis=0), stops.max(axis=0)
    found = np.maximum(stop - first, 0)
    if stored is None:
        return first, found
    if isinstance(stored, Masked):
        starts = np.minimum(stored.starts, steps)
        return starts, np.minimum(stored.lengths, steps - starts)
    lengths = np.asarray(stored).ravel()
    whole_numbers = lengths.dtype.kind in "iuf" and np.isin(lengths, range(2**16)).all()
    if not whole_numbers or lengths.shape != steps.shape:
        raise UserError(f"The lengths of '{name}' must be one whole number for each of its {len(ids)} clips.")
    lengths = np.minimum(lengths.astype(int), steps)
    on_left = np.sum((firsts > 0) & (stops == steps)) > np.sum((firsts == 0) & (stops < steps))
    start = (steps - lengths) * on_left
    # Zero padding can show a stored length to be too short. Other padding cannot.
    wrong = ((first < start) | (stop > start + lengths)) & ((found > 0) & (found < steps)).any()
    report(wrong, ids, f"have frames of '{name}' beyond their stored length, which is ignored")
    return np.where(wrong, first, start), np.where(wrong, found, lengths)


def padded(group: _Group, stored: Any, ids: Sequence[str], keeps: str = "") -> dict[str, Frames]:
    """Returns each modality as finite float32 frames, padded with zeros on the right.

    `stored` holds the file's lengths, or None. The modality `keeps` keeps its own padding, as BERT's is not
    zero. The lists are emptied on the way, so that a large file is never in memory twice.
    """
    for name, clips in group.items():
        check_widths(name, {f"clip {id_}": clip.shape[1] for id_, clip in zip(ids, clips, strict=True)})
    starts, lengths = _real_frames(group, stored, ids)
    found = {}
    for name, clips in group.items():
        shape = len(clips), max(map(len, clips)), clips[0].shape[1]
        memory.require(4 * math.prod(shape), f"'{name}', padded to {shape},", "Shorten its longest clips.")
        values, non_finite, empty = (
            np.zeros(shape, np.float32),
            np.zeros(len(ids), int),
            np.zeros(len(ids), bool),
        )
        clips.reverse()
        for row, (start, length) in enumerate(zip(starts, lengths, strict=True)):
            frames = clips.pop()[start : None if name == keeps and not start else start + length]
            with np.errstate(over="ignore"):
                values[row, : len(frames)] = frames
            bad = ~np.isfinite(values[row])
            values[row][bad] = 0
            non_finite[row], empty[row] = bad.sum(), not values[row, :length].any()
        report_non_finite(name, non_finite, ids)
        report(empty, ids, f"are all zero in '{name}'")
        found[name] = Frames(values, lengths.astype(np.int32))
    return found


def report_non_finite(name: str, counts: np.ndarray, ids: Sequence[str]) -> None:
    report(counts > 0, ids, f"hold {counts.sum():,} NaN or infinite values of '{name}', which were set to 0")
