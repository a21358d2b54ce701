"""Sentiment in clips of video, as in the paper's Tables 3 and 4 on CMU-MOSI and CMU-MOSEI."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, setting_name
from experiments.mrlns import corpora, text, verdicts
from experiments.mrlns.published import SENTIMENT
from experiments.mrlns.settings import SentimentOptions
from experiments.mrlns.study import OPTIMISM, ModalityStudy, shapes
from experiments.readers import clips_npz, clips_pickle, csd
from experiments.readers.clips import Clips, Request
from experiments.readers.paths import existing
from experiments.readers.sequences import report
from experiments.readers.video_split import split_clips
from fit_jax.data.dataset import Dataset, Input
from fit_jax.data.encoders.bert import frozen_states
from fit_jax.data.kinds import described
from fit_jax.data.kinds.sequence import PaddedSequence
from fit_jax.fitted import Fitted
from fit_jax.nn.bert import Pretrained
from mrlns_jax.methods import BASELINES, METHODS
from mrlns_jax.networks.bert import Bert
from mrlns_jax.target import Target
from mrlns_jax.transcripts import MODALITY
from sweep_jax.blocks import fingerprint

_READERS = {".npz": clips_npz, ".csd": csd, ".pkl": clips_pickle, ".pickle": clips_pickle}
_EXPECTED = "a .pkl or .npz file, or a folder of .csd files"
_TABLES: dict[str | None, int] = {"mosi": 3, "mosei": 4}


def _read(options: SentimentOptions, labelled: bool) -> tuple[Clips, Pretrained | None]:
    """Returns the clips, and the BERT whose `tokens` they have if their text is not stored."""
    path = existing(options.data, _EXPECTED)
    if (reader := csd if path.is_dir() else _READERS.get(path.suffix.casefold())) is None:
        raise UserError(f"--data: cannot tell what {path} is. Give {_EXPECTED}.")
    names = options.modalities, options.label, "" if Path(options.split).is_file() else options.split
    limits = options.align, options.max_words, options.max_frames
    needs_bert = options.text == "bert" or options.tunes_bert
    clips = reader.read_clips(path, Request(*names, needs_bert, *limits, labelled))
    if clips.tokens is None and clips.transcripts is None:
        return clips, None
    bert = text.pretrained(options.bert)
    return text.with_tokens(clips, bert, options.max_words), bert


def _modalities(clips: Clips, bert: Pretrained | None, options: SentimentOptions) -> dict[str, Any]:
    if bert is None or clips.tokens is None:
        return clips.modalities
    layers, depth = options.fine_tune_layers, bert.sizes.num_hidden_layers
    if options.fine_tune and not layers:
        return {MODALITY: clips.tokens} | clips.modalities
    if layers and layers > depth:
        raise UserError(f"--fine_tune_layers must be at most {depth}, the number of layers of this BERT.")
    return {MODALITY: frozen_states(bert, clips.tokens, layers or 0)} | clips.modalities


class Sentiment(ModalityStudy):
    """Predicts the sentiment of clips from their text, audio and vision."""

    criterion = ("mae", True)
    own_settings = ("corpus",)

    def __init__(self, settings: Settings, record: Record) -> None:
        super().__init__(settings, record)
        options = self.options
        if options.tunes_bert and "linear" in options.methods:
            raise UserError("linear cannot train BERT. Name --methods without it, or leave out --fine_tune.")
        clips, bert = _read(options, labelled=True)
        assert clips.labels is not None
        split, split_note = split_clips(clips, options.split, options.encoding)
        self._choose_corpus(clips, np.concatenate(split))
        arrays = [array for x in (clips.tokens or (), *clips.modalities.values()) for array in x]
        source = np.array([bert.digest] if bert else [], "S")
        self.fingerprint = fingerprint(*arrays, source, clips.labels, *(r.astype(np.int64) for r in split))

        inputs = {name: Input(x, "sequence") for name, x in _modalities(clips, bert, options).items()}
        videos = None if clips.videos is None else np.unique(clips.videos, return_inverse=True)[1]
        data, self.names = Dataset(inputs, split, clips.labels, videos, ids=clips.ids), list(inputs)
        # Text is never standardised.
        encodings = (
            data.fit_encoding(name)
            if m and options.standardise
            else PaddedSequence(name, x.values.shape[1:], None)
            for m, (name, x) in enumerate(zip(inputs, data.values, strict=True))
        )
        record.keep("modalities", lambda: {each.name: described(each) for each in encodings})
        self._data = record.encoded(data)
        if bert and options.tunes_bert:
            lengths = tuple(data.values[0].lengths[split.train].tolist())
            self.bert = Bert(bert.sizes, bert, options.fine_tune_layers, True, lengths)
        self.model_notes = {"bert": None}
        if bert:
            name = f"{options.bert.partition('@')[0]}@{bert.revision}" if bert.revision else options.bert
            self.model_notes = {"bert": bert.digest, "bert_name": name, "aligned": clips.aligned}
        self._describe(clips, split_note)

    def _choose_corpus(self, clips: Clips, rows: np.ndarray) -> None:
        """Sets the corpus and the target. `rows` are the clips that the split uses."""
        assert clips.labels is not None
        flag, given, labels = self.settings.config()["corpus"], self.options.label_range, clips.labels[rows]
        if given and (len(given) != 2 or given[0] > given[1]):
            raise UserError("--label_range needs the lowest label and then the highest, as in -1,1.")
        own_name = self.options.corpus_name
        if own_name and flag != "auto":
            raise UserError(f"--corpus_name is for a corpus other than --corpus={flag}. Leave one out.")
        key = None if flag == "auto" else flag
        low, high = given or corpora.label_range(key, labels)
        self._corpus = corpora.Corpus(key, own_name or Path(self.options.data).name, low, high)
        self.target = self._corpus.target
        outside = (labels < low) | (labels > high)
        problem = (
            f"have a label outside {low:g}…{high:g}, such as {labels[outside.argmax()]:g}, which is kept"
        )
        report(outside, clips.ids[rows].tolist(), problem)

    def _describe(self, clips: Clips, split_note: str) -> None:
        options, corpus, backbone = self.options, self._corpus, self.config()["backbone"]
        layout = "aligned" if clips.aligned else "unaligned"
        in_paper = f", as in Table {_TABLES[corpus.key]}" if corpus.key in _TABLES else ""
        self.title = f"Sentiment{in_paper}: {corpus.name}, {layout}"
        self.tables = corpus.tables
        self.published = {
            (method, setting_name(swept), metric): value
            for method, values in SENTIMENT.get((corpus.key or "", clips.aligned), {}).items()
            if method in options.methods and (backbone == "dmd" or method not in METHODS)
            for metric, value in zip(("acc7", "acc2", "f1"), values, strict=True)
            for swept in self.settings.grid()
        }
        self.notes = [
            f"Modalities {shapes(self._data)}. {split_note} The backbone is {backbone}.",
            f"{corpus.note} {OPTIMISM}",
            "The audit cross-validates over the validation and test clips. Features that were fitted to the "
            "training labels would fool it on the training clips.",
        ]
        if options.fine_tune_layers:
            self.notes[0] += f" The top {options.fine_tune_layers} of BERT's layers are fine-tuned."
            self.notes[-1] += " It reads the output of BERT's frozen layers."
        elif clips.tokens:
            self.notes[0] += f" BERT is {'fine-tuned' if options.fine_tune else 'frozen'}."
        stretched = [m for m in options.methods if m in BASELINES and BASELINES[m].needs_alignment]
        if stretched and not clips.aligned:
            self.notes.append(
                f"Pseudo-aligned: {', '.join(stretched)}. Each word has an equal share of frames."
            )
        if self.published:
            self.notes.append(
                "† The paper does not say which text features it used, and its baselines are others' "
                "releases. On any file but the full standard one, the data differ too."
            )

    def data(self, case: Case) -> Dataset:
        return self._data

    def scores(self, outputs: np.ndarray, labels: np.ndarray, target: Target) -> dict[str, float]:
        return self._corpus.metrics(target.decode(outputs), labels)

    def audit(self) -> verdicts.Audit | str:
        if self.bert and not self.bert.layers:
            return "It needs text vectors, and when all of BERT is tuned there are only tokens."
        _, valid, test = self._data.split
        return verdicts.audited(self._data, False, np.union1d(valid, test), costs=self.costs)


def predict(options: SentimentOptions, fitted: Fitted) -> pd.DataFrame:
    if fitted.notes["bert"]:
        options = replace(options, text="bert")
    clips, bert = _read(options, labelled=False)
    if (bert and bert.digest) != fitted.notes["bert"]:
        source = "another BERT's vectors" if fitted.notes["bert"] else "stored text vectors"
        raise UserError(f"--data: the model was trained on {source}, which {options.data} does not give.")
    data = fitted.encode(_modalities(clips, bert, options), ids=clips.ids)
    outputs = fitted.model.outputs(fitted.weights, data, np.arange(len(data)))
    predictions = fitted.model.problem.target.decode(outputs).astype(np.float32)
    return pd.DataFrame({"id": data.ids, "prediction": predictions})
