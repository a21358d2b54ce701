"""The settings of an MRLNS model. Each annotation holds a description and, for some numbers, a range."""

from dataclasses import dataclass
from typing import Annotated, Literal

from sweep_jax.config import PrecisionSetting


@dataclass(frozen=True)
class Config:
    backbone: Annotated[Literal["mlp", "dmd", "misa"], "The model that MRLNS attaches to."] = "mlp"
    hidden: Annotated[tuple[int, ...], "Hidden widths of mlp's networks, and of misa's heads."] = (64, 32)
    code_width: Annotated[int, "mlp: width of each invariant and specific code."] = 16
    input_dropout: Annotated[float, "Share of input features dropped in training.", "[0, 1)"] = 0.0
    learning_rate: Annotated[
        float | None, "Adam's learning rate. 'auto' is each model's own.", "(0, inf)"
    ] = None
    accumulate: Annotated[int | None, "Batches summed for one update. 'auto' is each model's own."] = None
    average: Annotated[
        int, "Score and keep a running average of the weights, over about this many steps."
    ] = 1
    precision: PrecisionSetting = "float32"
    task_weight: Annotated[float, "Weight of the backbone's own loss."] = 1.0
    prediction_weight: Annotated[float, "Weight of the auxiliary heads' loss."] = 1.0
    counterfactual_weight: Annotated[float, "Weight of the complements' loss."] = 1.0
    constraint_weight: Annotated[float, "Weight of the two constraints."] = 1.0
    theta: Annotated[float, "θ of the counterfactual loss for classes.", "(0, inf)"] = 0.01
    margin_share: Annotated[
        float, "The counterfactual margin for regression, as a share of the training labels' range."
    ] = 2 / 3
    corpus: Annotated[
        Literal["auto", "mosi", "mosei"],
        "Chooses dmd's sizes and the paper's table. 'auto' is mosei for over 10,000 sentiment clips.",
    ] = "auto"
    representation_weight: Annotated[
        float, "dmd: weight of the distillation term that its release has and its paper lacks."
    ] = 1.0
