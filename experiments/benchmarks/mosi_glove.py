"""Writes the file of CMU-MOSI that the manual's main table is measured on. It leaks no label.

Usage: python -m experiments.benchmarks.mosi_glove FOLDER OUTPUT.npz

FOLDER holds `mosi_utterance.npz` and `mosi_glove_tokens.npz`. The output has the standard split, the
transcripts, the GloVe vectors of each clip's first 50 words, and one audio vector for each clip. Its vision
is Gaussian noise, because the stored vision features were fitted to labels of the standard test clips.
"""

import sys
from pathlib import Path

import numpy as np

_WORDS, _VISION_WIDTH = 50, 20  # as in MMSA's files


def write(folder: Path, output: Path) -> None:
    clips, glove = (np.load(folder / f"mosi_{name}.npz") for name in ("utterance", "glove_tokens"))
    if not np.array_equal(clips["id"], glove["id"]):
        raise ValueError(f"The two files in {folder} list different clips.")
    np.savez(
        output,
        text=glove["vectors"][glove["tokens"][:, :_WORDS]],
        text_lengths=np.minimum(glove["lengths"], _WORDS),
        vision=np.random.default_rng(0).normal(size=(len(clips["id"]), _VISION_WIDTH)).astype(np.float32),
        split=clips["split_standard"],
        **{name: clips[name] for name in ("audio", "raw_text", "label", "id", "video_id")},
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write(Path(sys.argv[1]), Path(sys.argv[2]))
