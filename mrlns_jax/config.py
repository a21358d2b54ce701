"""The settings of an MRLNS model. Each annotation holds a description and, for some numbers, a range."""

from dataclasses import dataclass
from typing import Annotated, Literal


@dataclass(frozen=True)
class Config:
    backbone: Annotated[Literal["mlp"], "The model that MRLNS attaches to."] = "mlp"
    hidden: Annotated[tuple[int, ...], "Hidden widths of every encoder and head."] = (64, 32)
    code_width: Annotated[int, "Width of each invariant and specific code."] = 16
    input_dropout: Annotated[float, "Share of input features dropped in training.", "[0, 1)"] = 0.0
    learning_rate: Annotated[float, "Adam's learning rate.", "(0, inf)"] = 1e-3
    task_weight: Annotated[float, "Weight of the backbone's own loss."] = 1.0
    prediction_weight: Annotated[float, "Weight of the auxiliary heads' loss."] = 1.0
    counterfactual_weight: Annotated[float, "Weight of the complements' loss."] = 1.0
    constraint_weight: Annotated[float, "Weight of the two constraints."] = 1.0
    theta: Annotated[float, "θ of the counterfactual loss for classes.", "(0, inf)"] = 0.01
    margin_share: Annotated[
        float, "The counterfactual margin for regression, as a share of the training labels' range."
    ] = 2 / 3
