"""Sentiment in CMU-MOSI and CMU-MOSEI: the paper's Tables 3 and 4."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness.errors import UserError
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, fingerprint, setting_name
from experiments.mrlns import text, verdicts
from experiments.mrlns.published import SENTIMENT
from experiments.mrlns.settings import SentimentOptions
from experiments.mrlns.study import OPTIMISM, ModalityStudy, shapes
from experiments.readers import clips_npz, clips_pickle, csd
from experiments.readers.clips import Clips, Request
from experiments.readers.paths import existing
from experiments.readers.video_split import split_clips
from fit_jax.data.dataset import Dataset, Input
from fit_jax.data.kinds import described
from fit_jax.data.kinds.sequence import PaddedSequence
from fit_jax.fitted import Fitted
from mrlns_jax import sentiment_metrics
from mrlns_jax.methods import BASELINES, METHODS
from mrlns_jax.networks.bert import Bert, Pretrained
from mrlns_jax.target import Target

_READERS = {".npz": clips_npz, ".csd": csd, ".pkl": clips_pickle, ".pickle": clips_pickle}
_EXPECTED = "a .pkl or .npz file, or a folder of .csd files"
_MOSEI_CLIPS = 10_000


def _read(options: SentimentOptions, labelled: bool) -> tuple[Clips, Pretrained | None]:
    """Returns the clips, and the BERT whose `tokens` they have if their text is not stored."""
    path = existing(options.data, _EXPECTED)
    if (reader := csd if path.is_dir() else _READERS.get(path.suffix.casefold())) is None:
        raise UserError(f"--data: cannot tell what {path} is. Give {_EXPECTED}.")
    names = options.modalities, options.label, "" if Path(options.split).is_file() else options.split
    limits = options.align, options.max_words, options.max_frames
    clips = reader.read_clips(
        path, Request(*names, options.text == "bert" or options.fine_tune, *limits, labelled)
    )
    if clips.tokens is None and clips.transcripts is None:
        return clips, None
    bert = text.pretrained(options.bert)
    return text.with_tokens(clips, bert, options.max_words), bert


def _modalities(
    clips: Clips, bert: Pretrained | None, options: SentimentOptions, keep: bool
) -> dict[str, Any]:
    if bert is None or clips.tokens is None:
        return clips.modalities
    first = clips.tokens if options.fine_tune else text.frozen_vectors(bert, clips.tokens, keep)
    return {"bert": first} | clips.modalities


class Sentiment(ModalityStudy):
    """Labels keep their scale of −3…3, which the published margin and weights assume."""

    target = Target("regression")
    criterion = ("mae", True)
    own_settings = ("corpus",)

    def __init__(self, settings: Settings, record: Record) -> None:
        super().__init__(settings, record)
        options = self.options
        if options.fine_tune and "linear" in options.methods:
            raise UserError("linear cannot train BERT. Name --methods without it, or leave out --fine_tune.")
        clips, bert = _read(options, labelled=True)
        assert clips.labels is not None
        split, split_note = split_clips(clips, options.split, record.split_rule(), options.encoding)
        self._corpus = settings.config()["corpus"]
        if self._corpus == "auto":
            self._corpus = "mosei" if len(clips.ids) > _MOSEI_CLIPS else "mosi"
        arrays = [array for x in (clips.tokens or (), *clips.modalities.values()) for array in x]
        source = np.array([bert.digest] if bert else [], "S")
        self.fingerprint = fingerprint(*arrays, source, clips.labels, *(r.astype(np.int64) for r in split))

        inputs = {
            name: Input(x, "sequence") for name, x in _modalities(clips, bert, options, keep=True).items()
        }
        data, self.names = Dataset(inputs, split, clips.labels, ids=clips.ids), list(inputs)
        # Text is never standardised.
        encodings = (
            data.fit_encoding(name)
            if m and options.standardise
            else PaddedSequence(name, x.values.shape[1:], None)
            for m, (name, x) in enumerate(zip(inputs, data.values, strict=True))
        )
        record.keep("modalities", lambda: {each.name: described(each) for each in encodings})
        record.keep("recipe of linear", dict)  # The empty recipe is plain ridge regression.
        self._data = record.encoded(data)
        self.bert = Bert(bert.sizes, bert) if bert and options.fine_tune else None
        self.model_notes = {"bert": bert and bert.digest}
        self._describe(clips, split_note)

    def _describe(self, clips: Clips, split_note: str) -> None:
        options, backbone = self.options, self.config()["backbone"]
        table, layout = {"mosi": 3, "mosei": 4}[self._corpus], "aligned" if clips.aligned else "unaligned"
        self.title = f"Sentiment, as in Table {table}: CMU-{self._corpus.upper()}, {layout}"
        main, other = ["acc7", "acc2", "f1", "mae", "corr"], ["acc5", "acc2_has_zero", "f1_has_zero"]
        self.tables = {
            "Test clips": main,
            "Test clips, other conventions": other,
            "Validation clips": [f"valid_{metric}" for metric in main],
        }
        self.published = {
            (method, setting_name(swept), metric): value
            for method, values in SENTIMENT[self._corpus, clips.aligned].items()
            if method in options.methods and (backbone == "dmd" or method not in METHODS)
            for metric, value in zip(main, values, strict=False)
            for swept in self.settings.grid()
        }
        self.notes = [
            f"Modalities {shapes(self._data)}. {split_note} The backbone is {backbone}."
            + (f" BERT is {'fine-tuned' if options.fine_tune else 'frozen'}." if clips.tokens else ""),
            "acc2 and f1 leave out labels of zero; the has_zero scores count them as positive. " + OPTIMISM,
        ]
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

    def config(self, **swept: Any) -> dict[str, Any]:
        return super().config(**swept) | {"corpus": self._corpus}

    def data(self, case: Case) -> Dataset:
        return self._data

    def scores(self, outputs: np.ndarray, labels: np.ndarray, target: Target) -> dict[str, float]:
        return sentiment_metrics(outputs, labels)

    def audit(self) -> dict[str, pd.DataFrame | str]:
        if self.bert:
            return {"all": "It needs text vectors, and with --fine_tune there are only tokens."}
        return {"all": verdicts.audited(self._data, False, self._data.split.train, self._data.split.test)}


def predict(options: SentimentOptions, fitted: Fitted) -> pd.DataFrame:
    if fitted.notes["bert"]:
        options = replace(options, text="bert")
    clips, bert = _read(options, labelled=False)
    if (bert and bert.digest) != fitted.notes["bert"]:
        source = "another BERT's vectors" if fitted.notes["bert"] else "stored text vectors"
        raise UserError(f"--data: the model was trained on {source}, which {options.data} does not give.")
    data = fitted.encode(_modalities(clips, bert, options, keep=False), ids=clips.ids)
    outputs = fitted.model.outputs(fitted.weights, data, np.arange(len(data)))
    return pd.DataFrame({"id": data.ids, "prediction": outputs})
