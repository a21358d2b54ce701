"""Gives clips their tokens for BERT."""

from dataclasses import replace

import numpy as np

from experiments.harness.errors import UserError
from experiments.readers.clips import Clips
from experiments.readers.sequences import report
from fit_jax.frames import Frames
from fit_jax.nn.bert import Pretrained
from mrlns_jax.transcripts import by_piece

_CHECKED_CLIPS = 200
_MIN_AGREEMENT = 0.8  # Transcripts may differ a little from what was tokenised, as in their punctuation.
_CURE = "Give --bert the BERT that the file was made with."


def pretrained(name: str) -> Pretrained:
    try:
        return Pretrained.load(name)
    except ValueError as error:
        raise UserError(f"--bert: the text {error}") from error


def with_tokens(clips: Clips, bert: Pretrained, steps: int) -> Clips:
    """Tokenises the transcripts, or checks that the file's own tokens are those of this BERT."""
    if clips.tokens is None:
        assert clips.transcripts is not None
        transcripts = clips.transcripts.tolist()
        tokens, words = bert.tokenise(transcripts, steps)
        counts = np.array([len(text.split()) for text in transcripts])
        report(words.max(axis=1) + 1 < counts, clips.ids.tolist(), f"were cut to --max_words={steps} tokens")
        repeated = by_piece(clips.modalities, transcripts, tokens, words) if clips.aligned else None
        modalities = repeated or clips.modalities
        clips = replace(clips, tokens=tokens, modalities=modalities, aligned=repeated is not None)
    else:
        _check_stored(clips.tokens, clips.transcripts, bert)
    assert clips.tokens is not None
    numbers, known, longest = clips.tokens.values, bert.sizes.vocab_size, bert.sizes.max_position_embeddings
    if numbers.min() < 0 or numbers.max() >= known or numbers.shape[1] > longest:
        raise UserError(
            f"--bert: the text has {numbers.shape[1]} tokens numbered up to {numbers.max()}, and this BERT "
            f"takes {longest} below {known}. {_CURE}"
        )
    return clips


def _check_stored(tokens: Frames, transcripts: np.ndarray | None, bert: Pretrained) -> None:
    """Another BERT gives the same numbers to other words, so it would read nonsense without any error."""
    rows = np.unique(np.linspace(0, len(tokens.lengths) - 1, _CHECKED_CLIPS).astype(int))
    if transcripts is None:
        opening = bert.tokenise([""], 2)[0].values[0, 0]
        if np.mean(tokens.values[rows, 0] == opening) < _MIN_AGREEMENT:
            raise UserError(f"--bert: the stored tokens do not start with this BERT's [CLS]. {_CURE}")
        return
    ours = bert.tokenise(transcripts[rows].tolist(), tokens.values.shape[1])[0].values
    words = [tokens.values[row, : tokens.lengths[row]][1:-1] for row in rows]
    agree = np.concatenate([np.isin(stored, own) for stored, own in zip(words, ours, strict=True)])
    if len(agree) and agree.mean() < _MIN_AGREEMENT:
        raise UserError(
            f"--bert: only {agree.mean():.0%} of the tokens in 'text_bert' are what this BERT makes of the "
            f"transcripts. {_CURE}"
        )
