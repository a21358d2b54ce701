"""Sentiment clips in an `.npz` file."""

from pathlib import Path
from typing import Any

import numpy as np

from experiments.harness.errors import UserError
from experiments.readers.clips import ROLES, Clips, Request, cleaned, in_order, sentiments, texts
from experiments.readers.npz import array_names, read_npz
from experiments.readers.sequences import ragged


def read_clips(path: Path, request: Request) -> Clips:
    held = {name.strip().casefold() for name in array_names(path)}
    text, *others = in_order(request.modalities or ROLES)
    if not request.modalities and "raw_text" in held and (request.bert or text not in held):
        text = "raw_text"
    wanted = dict.fromkeys([text, *others], "modalities")
    label, split = request.label or "label", request.split or "split"
    if label.casefold() in map(str.casefold, wanted):
        raise UserError(f"--modalities includes the label '{label}'. Leave it out.")
    optional = ["id", "video_id", "lengths", "raw_text", *(f"{name}_lengths" for name in wanted)]
    wanted = {name: "data" for name in optional if name.casefold() in held} | wanted
    if request.labelled:
        wanted |= {label: "label"} | ({split: "split"} if request.split or split in held else {})
    values = read_npz(path, [(flag, name) for name, flag in wanted.items()])
    arrays: dict[str, Any] = dict(zip(wanted, values, strict=True))

    ids = texts(arrays.get("id", np.arange(len(arrays[text]))))
    written = arrays[text].dtype.kind == "U"
    transcripts = arrays[text] if written else arrays.get("raw_text") if request.bert else None
    if request.bert and transcripts is None:
        raise UserError(f"{path} has no 'raw_text' for BERT. Name the transcripts first in --modalities.")
    numeric = [text, *others] if transcripts is None else others
    features = {name: ragged(name, arrays.pop(name)) for name in numeric}
    lengths = {name: arrays[key] for name in features if (key := f"{name}_lengths") in arrays}
    return Clips(
        ids,
        *cleaned(features, lengths, arrays.get("lengths"), ids.tolist(), text),
        labels=sentiments(label, arrays[label], ids.tolist()) if request.labelled else None,
        split=arrays.get(split),
        videos=texts(arrays["video_id"]) if "video_id" in arrays else None,
        transcripts=None if transcripts is None else texts(transcripts),
    )
