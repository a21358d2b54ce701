"""Turns clips' transcripts into their first modality, through BERT."""

import importlib.util
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from experiments.harness.errors import UserError, first_line
from experiments.harness.machine import cache_folder
from experiments.harness.study import fingerprint
from experiments.readers.clips import Clips
from experiments.readers.sequences import report
from fit_jax.frames import Frames
from mrlns_jax.networks.bert import FILES, Pretrained, encode
from sweep_jax.files import replacing
from sweep_jax.inference import Compiled

_BLOCK = 32


def pretrained(name: str) -> Pretrained:
    if not all(map(importlib.util.find_spec, ("huggingface_hub", "safetensors", "tokenizers"))):
        raise UserError("Transcripts need the `bert` extra: run `pip install '.[bert]'` in a clone.")
    try:
        bert = Pretrained.find(name)
        bert.tokenise([""], 2), bert.weights
    except Exception as error:  # The Hub's client and both Rust readers raise types of their own.
        raise UserError(
            f"--bert: cannot load '{name}' ({first_line(error)}). Give its name on the Hugging Face Hub, or "
            f"a folder with {', '.join(FILES)}."
        ) from error
    return bert


def with_tokens(clips: Clips, bert: Pretrained, steps: int) -> Clips:
    """Sets `tokens`. As in MMSA's files, a word's aligned frame is repeated for each of its pieces."""
    if clips.tokens is None:
        assert clips.transcripts is not None
        transcripts = clips.transcripts.tolist()
        tokens, words = bert.tokenise(transcripts, steps)
        counts = np.array([len(text.split()) for text in transcripts])
        report(words.max(axis=1) + 1 < counts, clips.ids.tolist(), f"were cut to --max_words={steps} tokens")
        modalities = clips.modalities
        by_word = (np.array_equal(x.lengths, counts.clip(0, x.values.shape[1])) for x in modalities.values())
        if aligned := clips.aligned and all(by_word):
            modalities = {name: _by_piece(x, words, tokens) for name, x in modalities.items()}
        clips = replace(clips, tokens=tokens, modalities=modalities, aligned=aligned)
    assert clips.tokens is not None
    numbers, known, longest = clips.tokens.values, bert.sizes.vocab_size, bert.sizes.max_position_embeddings
    if numbers.min() < 0 or numbers.max() >= known or numbers.shape[1] > longest:
        raise UserError(
            f"--bert: the text has {numbers.shape[1]} tokens numbered up to {numbers.max()}, and this BERT "
            f"takes {longest} below {known}. Use the BERT that the file was made for."
        )
    return clips


def _by_piece(x: Frames, words: np.ndarray, tokens: Frames) -> Frames:
    rows = np.take_along_axis(x.values, np.clip(words, 0, x.values.shape[1] - 1)[..., None], axis=1)
    return Frames(rows * ((words >= 0) & (words < x.lengths[:, None]))[..., None], tokens.lengths)


def frozen_vectors(bert: Pretrained, tokens: Frames, keep: bool) -> Frames:
    """Returns BERT's last layer. With `keep` it is saved in the user's cache, for the next command."""
    path = cache_folder("bert") / f"{bert.digest[:16]}-{fingerprint(*tokens)[:16]}.npy"
    if path.exists():
        return Frames(np.load(path, mmap_mode="r"), tokens.lengths)
    weights, run = jax.device_put(bert.weights), Compiled((encode, bert.sizes), partial(encode, bert.sizes))
    values = np.empty((*tokens.values.shape, bert.sizes.hidden_size), np.float32)
    blocks: Any = np.resize(np.arange(len(values)), (-(-len(values) // _BLOCK), _BLOCK))
    for rows in tqdm(blocks, "BERT", mininterval=0.5 if sys.stderr.isatty() else 30, delay=5):
        values[rows] = run(weights, Frames(tokens.values[rows], tokens.lengths[rows])).values
    if keep:
        with replacing(path) as file:
            np.save(file, values)
    return Frames(values, tokens.lengths)
