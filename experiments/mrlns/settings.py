"""The options and presets of `mrlns`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from experiments.harness.settings import Binary, Experiment, Options, SplitName
from mrlns_jax.config import Config
from mrlns_jax.synthetic import Repair

METHODS = ("net", "aux", "pns", "mrlns")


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
class CustomOptions(Options):
    data: Annotated[str, "An .npz file whose arrays have one row per sample."] = ""
    modalities: Annotated[tuple[str, ...], "Comma-separated names of the arrays to learn from."] = ()
    label: Annotated[str, "The name of the array to predict."] = "label"
    split: SplitName = ""
    task: Annotated[
        Literal["auto", "classification", "regression"],
        "'auto' takes floats as values, and all else as classes.",
    ] = "auto"
    patience: Annotated[int, "Stop this many epochs after the best on the validation rows."] = 15


_SYNTHETIC: dict[str, Any] = {"methods": METHODS, "batch_size": 128}
_CUSTOM: dict[str, Any] = {"methods": (*METHODS, "linear"), "epochs": 60, "input_dropout": 0.4}

BINARY = Binary(
    name="mrlns",
    description="Trains MRLNS and its controls on multimodal data, and compares them seed by seed.",
    config=Config,
    experiments={
        "synthetic": Experiment(
            "experiments.mrlns.synthetic:Synthetic",
            SyntheticOptions,
            METHODS,
            {
                "quick": _SYNTHETIC | {"seeds": 3, "test_rows": 2_000},
                "paper": _SYNTHETIC | {"seeds": 10, "s": (0.0, 0.1, 0.3, 0.5, 0.7)},
            },
        ),
        "custom": Experiment(
            "experiments.mrlns.custom:Custom",
            CustomOptions,
            (*METHODS, "linear"),
            {"quick": _CUSTOM | {"seeds": 4}, "paper": _CUSTOM | {"seeds": 10}},
        ),
    },
)
