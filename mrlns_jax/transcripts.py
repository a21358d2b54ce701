"""Turns transcripts into the text modality of a sentiment model, through the frozen part of a BERT."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fit_jax.data.encoders.bert import frozen_states, loaded_bert
from fit_jax.data.forms import numbers_of
from fit_jax.data.kinds.sequence import framed
from fit_jax.data.views import Views
from fit_jax.fitted import Fitted
from fit_jax.frames import Frames
from fit_jax.nn.bert import Pretrained

MODALITY = "bert"  # the name of the modality that the transcripts become
DEFAULT_BERT = "google-bert/bert-base-uncased"

_OTHER_NAMES = ("raw_text", "text")


def _word_counts(texts: Sequence[str]) -> np.ndarray:
    return np.array([len(text.split()) for text in texts])


def by_piece(
    modalities: Mapping[str, Frames], texts: Sequence[str], tokens: Frames, words: np.ndarray
) -> dict[str, Frames] | None:
    """Repeats each word's frame for each of its pieces, as MMSA's aligned files do.

    `tokens` and `words` come from `Pretrained.tokenise`. It returns None unless every modality has a frame
    for each word.
    """
    counts, repeated = _word_counts(texts), {}
    for name, (values, lengths) in modalities.items():
        if not np.array_equal(lengths, counts.clip(0, values.shape[1])):
            return None
        rows = np.take_along_axis(values, np.clip(words, 0, values.shape[1] - 1)[..., None], axis=1)
        repeated[name] = Frames(rows * ((words >= 0) & (words < lengths[:, None]))[..., None], tokens.lengths)
    return repeated


def with_text_renamed(fitted: Fitted, X: Any) -> Any:
    """Lets the user call the transcripts `text` or `raw_text`, as files do."""
    if isinstance(X, Views) and MODALITY not in X.modalities:
        unused = (name for name in _OTHER_NAMES if name in X.modalities and name not in fitted.layouts)
        if name := next(unused, None):
            return Views({MODALITY: X[name]} | X.modalities)
    return X


def with_transcripts(fitted: Fitted, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the modalities that a model trained on BERT reads. Text that is already vectors is kept."""
    column, tuned = values[MODALITY], fitted.model.problem.bert
    if not (isinstance(column, pd.DataFrame) and column.shape[1] == 1):
        if tuned:
            raise ValueError(f"This model has a fine-tuned BERT, so '{MODALITY}' needs one transcript a row.")
        return dict(values)
    bert, steps = _trained_with(fitted), fitted.encodings[0].shape[0]
    texts = column.iloc[:, 0].fillna("").astype(str).tolist()
    tokens, words = bert.tokenise(texts, steps)
    if cut := np.sum(words.max(axis=1) + 1 < _word_counts(texts)):
        warnings.warn(f"{cut:,} transcripts were cut to the model's {steps} tokens.", stacklevel=2)
    others = {name: x for name, x in values.items() if name != MODALITY}
    if fitted.notes.get("aligned", all(each.shape[0] == steps for each in fitted.encodings)):
        counts = _word_counts(texts)
        sequences = {name: framed(numbers_of(name, x)) for name, x in others.items()}
        # A word's frame may be all zeros, so a sequence can look shorter than its transcript.
        if all((x.lengths <= counts).all() for x in sequences.values()):
            sequences = {n: Frames(x.values, counts.clip(0, x.values.shape[1])) for n, x in sequences.items()}
            others = by_piece(sequences, texts, tokens, words) or others
    layers = tuned.layers if tuned else 0
    text = tokens if layers is None else frozen_states(bert, tokens, layers)
    return {MODALITY: text._replace(lengths=text.lengths * column.iloc[:, 0].notna().to_numpy())} | others


def _trained_with(fitted: Fitted) -> Pretrained:
    name = fitted.notes.get("bert_name") or DEFAULT_BERT
    cure = "Give `load` the BERT that the model was trained with, as bert=NAME or bert=FOLDER."
    try:
        bert = loaded_bert(name)
    except ValueError as error:
        raise ValueError(f"The text {error} {cure}") from error
    if bert.digest != fitted.notes["bert"]:
        raise ValueError(f"'{name}' has other weights than the model was trained with. {cure}")
    return bert
