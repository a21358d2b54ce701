"""The options and presets of `mrlns`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from experiments.harness.settings import Binary, Experiment, IdName, ImageSize, Options, SplitName
from experiments.readers.settings import EncodingName, Kinds, MatchCase, MergeCase, Na, Sheet
from mrlns_jax.family import FAMILY, MODELS
from mrlns_jax.methods import METHODS
from mrlns_jax.synthetic import Repair

_PAPER = ("net", "aux", "pns", "mrlns")
_BASELINES = ("tfn", "lmf", "mfn", "graph_mfn", "mfm", "mctn", "raven")


@dataclass(frozen=True)
class SyntheticOptions(Options):
    s: Annotated[tuple[float, ...], "Strengths of the spurious correlation, one run each.", "[0, 1)"] = (
        0.3,
        0.7,
    )
    repair: Annotated[Repair, "How to repair the paper's κ, which is zero as printed."] = "shrink"
    train_rows: Annotated[int, "Rows to train on.", "[2, 1000000]"] = 15_000
    test_rows: Annotated[int, "Rows to score on. Time grows with their square.", "[2, 100000]"] = 5_000


@dataclass(frozen=True)
class DataOptions(Options):
    data: Annotated[
        str,
        "For sentiment, a pickle of MMSA, MulT or MultiBench, a folder of .csd files or an .npz file. For "
        "custom, arrays or tables (one, a list or a folder), images or sounds (a folder or archive) "
        "or tfds:NAME.",
    ] = ""
    modalities: Annotated[
        tuple[str, ...],
        "Comma-separated arrays, tables or column groups (audio for audio_1…, or name=a+b*+c:f) to learn "
        "from. Before a pattern, case: heeds letter case, not: leaves columns out and rest: takes those that "
        "no other modality has. sentiment finds text, audio and vision.",
    ] = ()
    label: Annotated[str, "The array or column to predict. By default 'label', or the format's own."] = ""
    split: SplitName = ""
    encoding: EncodingName = "utf-8"
    costs: Annotated[
        tuple[str, ...],
        "What each modality costs, as in scan=120,form=0.5, for the report's set to keep. The others cost 1.",
    ] = ()


@dataclass(frozen=True)
class SentimentOptions(DataOptions):
    text: Annotated[
        Literal["auto", "bert"], "'auto' takes the file's text vectors, and runs BERT only if it has none."
    ] = "auto"
    bert: Annotated[str, "A BERT's name on the Hugging Face Hub, or its folder."] = (
        "google-bert/bert-base-uncased"
    )
    fine_tune: Annotated[bool, "Train BERT with the model. Otherwise it is frozen, and runs once."] = False
    standardise: Annotated[bool, "Standardise audio and vision by the training frames."] = True
    align: Annotated[bool, "Average the frames of .csd files over each word."] = True
    max_words: Annotated[int, "Words kept of .csd files, and tokens of transcripts.", "[3, 512]"] = 50
    max_frames: Annotated[int, "Unaligned frames of .csd files are averaged down to this many."] = 500
    fine_tune_layers: Annotated[
        int | None, "Trains only this many of BERT's top layers. The frozen ones below them run once."
    ] = None
    corpus_name: Annotated[str, "The name of a corpus that --corpus lacks. By default, the file's."] = ""
    label_range: Annotated[
        tuple[float, ...], "The lowest and highest label, as in -1,1. By default, the data's.", "(-inf, inf)"
    ] = ()

    @property
    def tunes_bert(self) -> bool:
        return self.fine_tune or self.fine_tune_layers is not None


@dataclass(frozen=True)
class CustomOptions(DataOptions):
    kinds: Kinds = ()
    match_case: MatchCase = False
    merge_case: MergeCase = False
    na: Na = "auto"
    sheet: Sheet = ""
    group: Annotated[
        str,
        "The array or column of rows that must stay together, such as a speaker's, or a part of it, as in "
        "name:before:_. By default, a column of ids in which some repeat.",
    ] = ""
    folds: Annotated[
        int | None,
        "Cross-validates over this many folds of test rows, which --split may name. 'auto' is one split.",
        "[2, 100]",
    ] = None
    id: IdName = ""
    image_size: ImageSize = 64
    task: Annotated[
        Literal["auto", "classification", "regression"],
        "'auto' takes fractions as values and text as classes, and asks of many whole numbers.",
    ] = "auto"
    controls: Annotated[
        bool, "Also score constant, linear, late, trees and boosting. On a large table, trees is slow."
    ] = True
    coverage: Annotated[
        float | None,
        "With --mode=predict, adds an interval or a set that holds this share of the labels, such as 0.9.",
        "(0, 1)",
    ] = None


_SYNTHETIC: dict[str, Any] = {"methods": _PAPER, "batch_size": 128}
_CUSTOM: dict[str, Any] = {"methods": ("mrlns_plus",), "epochs": 60, "input_dropout": 0.4}

BINARY = Binary(
    name="mrlns",
    description="Trains MRLNS and its controls on multimodal data, and compares them seed by seed.",
    family=FAMILY,
    experiments={
        "synthetic": Experiment(
            "experiments.mrlns.synthetic:Synthetic",
            SyntheticOptions,
            tuple(METHODS),
            {
                "quick": _SYNTHETIC | {"seeds": 3, "test_rows": 2_000},
                "paper": _SYNTHETIC | {"seeds": 10, "s": (0.0, 0.1, 0.3, 0.5, 0.7)},
            },
            irrelevant=("patience", "margin_share", "corpus", "representation_weight"),
        ),
        "sentiment": Experiment(
            "experiments.mrlns.sentiment:Sentiment",
            SentimentOptions,
            tuple(MODELS),
            {
                "quick": {"methods": (*_PAPER, "lmf", "linear"), "seeds": 2, "epochs": 20},
                "paper": {
                    "methods": (*_PAPER, *_BASELINES, "linear"),
                    "backbone": "dmd",
                    "seeds": 5,
                    "epochs": 200,
                    "standardise": False,
                },
            },
            "experiments.mrlns.sentiment:predict",
            irrelevant=("theta",),
            revision=2,
        ),
        "custom": Experiment(
            "experiments.mrlns.custom:Custom",
            CustomOptions,
            tuple(MODELS),
            {"quick": _CUSTOM | {"seeds": 4}, "paper": _CUSTOM | {"seeds": 10}},
            "experiments.mrlns.predictions:predict",
            revision=2,
        ),
    },
)
