"""The split of sentiment clips: the file's own, a table's, or a random one that keeps videos whole."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.readers import labelled
from experiments.readers.clips import Clips
from experiments.readers.tables import read_table
from experiments.readers.wanted import Wanted
from fit_jax.data.splits import Split


def _from_table(path: Path, videos: np.ndarray, encoding: str) -> tuple[Split, str]:
    """Clips of a video that the table lacks are in no part. The SDK has 66 such videos in CMU-MOSEI."""
    table = read_table(path, Wanted("id", ["video_id", "video"], encoding=encoding))
    video = table.first_of("split", "video_id", "video", "id")
    part = table.first_of("split", "mode", "split", "fold")
    parts = pd.Series(table.text(part), table.text(video)).str.casefold().replace(labelled.SPLITS)
    counts = parts.groupby(level=0).nunique()
    if counts.max() > 1:
        raise UserError(f"--split: {path} puts video {counts.idxmax()} in two parts. Keep it in one.")
    found = pd.Series(videos).map(parts.groupby(level=0).first())
    listed, left_out = np.flatnonzero(found.notna()), videos[found.isna()]
    if not len(listed):
        raise UserError(f"--split: {path} has none of the data's videos, such as {videos[0]}. Give its own.")
    if len(left_out):
        warnings.warn(
            f"{len(left_out):,} clips of {len(set(left_out)):,} videos are not in {path.name}, and are left "
            f"out (first: {left_out[0]}).",
            stacklevel=1,
        )
    split, note = labelled.split(path.name, found[listed].to_numpy(str), np.zeros(len(listed)))
    return Split(*(listed[rows] for rows in split)), note


def split_clips(clips: Clips, flag: str, encoding: str = "utf-8") -> tuple[Split, str]:
    """Returns the rows of each part, and a sentence on where they came from."""
    none = np.zeros(len(clips.ids))
    if Path(flag).is_file():
        if clips.videos is None:
            raise UserError("--split: a table splits videos, and this data names none. Use its own split.")
        return _from_table(Path(flag), clips.videos, encoding)
    if flag and clips.split is None:
        raise UserError(f"--split: {flag} does not exist. Give a table of video_id and mode, or omit it.")
    if clips.split is not None:
        return labelled.split(flag or "split", clips.split, none)
    warnings.warn(
        "The data has no split, so a random one is used. Give the standard one in --split.", stacklevel=1
    )
    parts, note = labelled.split("", None, none, clips.videos)
    return parts, note if clips.videos is None else f"{parts.sizes}, split at random by video."
