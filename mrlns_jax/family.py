"""Every method that the estimators and the binary offer."""

from collections.abc import Mapping
from typing import Any

from fit_jax.model import Family
from mrlns_jax.controls.boosting import BoostingControl
from mrlns_jax.controls.constant import Constant
from mrlns_jax.controls.late import Late
from mrlns_jax.controls.linear import LinearControl
from mrlns_jax.controls.trees import Trees
from mrlns_jax.methods import BACKBONES, BASELINES, METHODS
from mrlns_jax.migrations import format_1, format_2
from mrlns_jax.plus.model import Plus
from mrlns_jax.training.neural import Neural
from mrlns_jax.training.predictor import Predictor, Problem

CONTROLS: dict[str, type[Predictor]] = {
    "constant": Constant,
    "linear": LinearControl,
    "late": Late,
    "trees": Trees,
    "boosting": BoostingControl,
}
MODELS: dict[str, type[Predictor]] = {
    "mrlns_plus": Plus,
    **dict.fromkeys([*METHODS, *BASELINES], Neural),
    **CONTROLS,
}
FAMILY = Family(
    "MRLNS", MODELS, Problem, {1: format_1.migrated, 2: format_2.migrated}, {"backbone": BACKBONES}
)


def grid_kind(method: str, config: Mapping[str, Any]) -> str:
    """Returns the kind that a method takes an N×T×D array for, unless the user declares one."""
    return "sequence" if method in BASELINES or config.get("backbone", "mlp") != "mlp" else "vector"
