"""Turns each modality, of whatever shape, into the standardised columns that every expert reads."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.data.scales import balanced
from fit_jax.frames import Frames
from sweep_jax.blocks import blocks

Arrays = dict[str, Any]  # Nested, with NumPy arrays as leaves.
Flatten = Callable[[Any], np.ndarray]  # from B rows of a modality to B×D
# Standardised columns; the same with their tails drawn in; or with gaps as NaN and each category as one code.
Form = Literal["plain", "softened", "raw"]

_CLIP = 8.0
_WINDOW_CELLS = 384  # A sequence whose length varies gets about this many, in 2 to 16 windows.
_MAX_CELLS = 32  # along an axis of an image or of a sequence of fixed length
_KNEE = 2.0  # Softening is nearly linear within this many typical deviations of the median.
_SOFTENING_ROWS = 4000


def _averages(lengths: np.ndarray, steps: int, windows: int) -> np.ndarray:
    """B×windows×steps: the share of each step in each of the equal windows that cover a length."""
    width, starts = np.maximum(lengths, 1)[:, None, None] / windows, np.arange(steps)
    edges = np.arange(windows)[:, None] * width
    return np.maximum(np.minimum(edges + width, starts + 1) - np.maximum(edges, starts), 0) / width


def _summary(values: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """The mean, spread and mean change of each channel, which do not depend on when something happens."""
    real = (np.arange(values.shape[1]) < lengths[:, None])[..., None]
    count = np.maximum(lengths, 1)[:, None]
    mean = values.sum(axis=1, where=real) / count
    spread = np.sqrt(np.square(values - mean[:, None]).sum(axis=1, where=real) / count)
    return [mean, spread, np.abs(np.diff(values, axis=1)).sum(axis=1, where=real[:, 1:]) / count]


def _shrunk(x: np.ndarray, axis: int) -> np.ndarray:
    if x.shape[axis] <= _MAX_CELLS:
        return x
    shares = _averages(np.array([x.shape[axis]]), x.shape[axis], _MAX_CELLS)[0]
    return np.moveaxis(np.tensordot(x, shares, (axis, 1)), -1, axis)


def flattened(x: np.ndarray | Frames) -> np.ndarray:
    """B×D. A vector stays as it is. A sequence or image gives its cells, pooled if many, and a summary."""
    if isinstance(x, Frames):
        lengths = np.asarray(x.lengths)
        real = np.arange(x.values.shape[1]) < lengths[:, None]
        values = np.where(real[..., None], np.asarray(x.values, float), 0)
        windows = int(np.clip(_WINDOW_CELLS // values.shape[2], 2, 16))
        parts = [_averages(lengths, values.shape[1], windows) @ values, *_summary(values, lengths)]
    elif x.ndim > 2:
        values = np.asarray(x, float)
        values = _shrunk(values, 2) if x.ndim > 3 else values
        frames = values.reshape(*values.shape[:2], -1)
        parts = [_shrunk(values, 1), *_summary(frames, np.full(len(x), x.shape[1]))]
    else:
        parts = [np.asarray(x)]
    return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=np.float32)


def fit_columns(
    inputs: Sequence[Any],
    present: np.ndarray,
    train: np.ndarray,
    proportional: Sequence[np.ndarray | None],
    flatten: Flatten,
) -> Arrays:
    """The columns that vary in the `train` rows, with their means and scales, under the modality's number.

    A modality without such columns is left out, so the result may be empty. One with `proportional` columns
    also has their mask, and the `gain` that is the spread of its other columns.
    """
    fitted = {}
    for m, x in enumerate(inputs):
        rows = train[present[train, m]]
        if len(rows) == 0:
            continue
        sums = sum(
            np.stack([flat.sum(axis=0, dtype=float), np.square(flat, dtype=float).sum(axis=0)])
            for flat in map(flatten, blocks(x, rows))
        )
        mean, square = np.asarray(sums) / len(rows)
        kept = np.flatnonzero(square - mean**2 > 1e-10 * (1 + square))
        if len(kept):
            fitted[str(m)] = {"kept": kept, "mean": mean[kept], "scale": np.sqrt((square - mean**2)[kept])}
            if (mask := proportional[m]) is not None:
                scale, gain = balanced(fitted[str(m)]["scale"], mask[kept])
                fitted[str(m)] |= {"scale": scale, "gain": np.array(gain), "proportional": mask[kept]}
    return fitted


def used(columns: Arrays) -> list[int]:
    """The numbers of the modalities that the model reads."""
    return sorted(map(int, columns))


def read_columns(
    columns: Arrays, inputs: Sequence[Any], present: np.ndarray, rows: np.ndarray, flatten: Flatten
) -> tuple[list[np.ndarray], np.ndarray]:
    """Those rows of the modalities that are used, clipped and zero where absent, and which are present."""
    xs = []
    for m in used(columns):
        own = columns[str(m)]
        clip = _CLIP * own.get("gain", 1)
        parts = [
            np.clip((flat[:, own["kept"]] - own["mean"]) / own["scale"], -clip, clip).astype(np.float32)
            for flat in map(flatten, blocks(inputs[m], rows))
        ]
        xs.append(np.where(present[rows, m, None], np.concatenate(parts), 0))
    return xs, present[rows][:, used(columns)]


def fit_softening(xs: Sequence[np.ndarray], present: np.ndarray, columns: Arrays) -> Arrays:
    """For each column, the standardised asinh((x − median) / knee), which draws in heavy tails.

    Proportional `columns` are left as they are.
    """
    fitted = {}
    for m, whole in enumerate(xs):
        own = columns[str(used(columns)[m])]
        if "gain" in own:
            whole = whole[:, ~own["proportional"]]
        rows = np.flatnonzero(present[:, m])
        x = whole[rows[:: -(-len(rows) // _SOFTENING_ROWS)]].astype(float)
        median = np.median(x, axis=0)
        # Ties with the median do not count, or a column that is mostly zero would have no spread.
        deviations = np.sort(np.abs(x - median), axis=0)
        middle = np.minimum((np.sum(deviations == 0, axis=0) + len(x)) // 2, len(x) - 1)
        typical = deviations[middle, np.arange(x.shape[1])]
        knee = _KNEE * np.where(typical > 0, typical, 1)
        soft = np.arcsinh((x - median) / knee)
        scale = np.where(typical > 0, soft.std(axis=0), 1)
        fitted[str(m)] = {"median": median, "knee": knee, "mean": soft.mean(axis=0), "scale": scale}
        fitted[str(m)] |= {name: own[name] for name in ("gain", "proportional") if name in own}
    return fitted


def softened(softening: Arrays, xs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The columns with their tails drawn in. The rows of an absent modality are no longer zero."""
    soft = []
    for m, x in enumerate(xs):
        own = {name: array.astype(np.float32) for name, array in softening[str(m)].items()}
        chosen = own["proportional"] == 0 if "gain" in own else slice(None)
        bent = np.arcsinh((x[:, chosen] - own["median"]) / own["knee"])
        soft.append(x.copy())
        soft[-1][:, chosen] = np.clip((bent - own["mean"]) / own["scale"], -_CLIP, _CLIP) * own.get("gain", 1)
    return soft


def fit_limits(xs: Sequence[np.ndarray]) -> Arrays:
    """The lowest and the highest value of each column."""
    return {str(m): np.stack([x.min(axis=0), x.max(axis=0)]) for m, x in enumerate(xs)}


def within_limits(limits: Arrays, xs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [np.clip(x, *limits[str(m)]) for m, x in enumerate(xs)]


def fit_structure(columns: Arrays, data: Dataset) -> Arrays:
    """For each column, the `category` of which it marks a level, and the column that flags its `gap`.

    Both are −1 where there is none.
    """
    fitted = {}
    for place, m in enumerate(used(columns)):
        kept = columns[str(m)]["kept"]
        category, gap = data.encodings[m].structure() if data.encodings else ((), ())
        if len(category):
            category, gap = (
                category[kept],
                np.where(np.isin(gap[kept], kept), np.searchsorted(kept, gap[kept]), -1),
            )
        else:
            category, gap = np.full((2, len(kept)), -1)
        fitted[str(place)] = {"category": category, "gap": gap}
    return fitted


def raw(structure: Arrays, xs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each modality's numbers with NaN in their gaps, and then the level of each of its categories.

    Flags and levels are centred, so one is set where it is positive.
    """
    found = []
    for m, x in enumerate(xs):
        category, gap = structure[str(m)]["category"], structure[str(m)]["gap"]
        parts = [np.where((gap >= 0) & (x[:, gap] > 0), np.nan, x)[:, category < 0]]
        for number in np.unique(category[category >= 0]):
            levels = x[:, category == number]
            parts.append(np.where(levels.max(axis=1) > 0, levels.argmax(axis=1), np.nan)[:, None])
        found.append(np.hstack(parts, dtype=np.float32))
    return found


def categorical(structure: Arrays) -> list[np.ndarray]:
    """For each modality, which of its raw columns are categories."""
    own = (structure[str(m)]["category"] for m in range(len(structure)))
    return [np.repeat([False, True], [np.sum(c < 0), len(np.unique(c[c >= 0]))]) for c in own]


def in_form(form: Form, forms: Arrays, xs: list[np.ndarray]) -> list[np.ndarray]:
    """Converts plain columns, with the `softening` and the `structure` in `forms`."""
    if form == "plain":
        return xs
    return softened(forms["softening"], xs) if form == "softened" else raw(forms["structure"], xs)


def joined(xs: Sequence[np.ndarray], seen: np.ndarray) -> np.ndarray:
    """The modalities side by side, with NaN for those that are not seen."""
    return np.hstack([np.where(seen[:, m, None], x, np.nan) for m, x in enumerate(xs)], dtype=np.float32)
