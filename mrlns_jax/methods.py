"""The methods, backbones and baselines, by name."""

from mrlns_jax.backbones.base import Backbone
from mrlns_jax.backbones.dmd import DMD
from mrlns_jax.backbones.misa import MISA
from mrlns_jax.backbones.mlp import MLP
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.baselines.graph_mfn import GraphMFN
from mrlns_jax.baselines.linear import Linear
from mrlns_jax.baselines.lmf import LMF
from mrlns_jax.baselines.mctn import MCTN
from mrlns_jax.baselines.mfm import MFM
from mrlns_jax.baselines.mfn import MFN
from mrlns_jax.baselines.raven import RAVEN
from mrlns_jax.baselines.tfn import TFN
from mrlns_jax.config import Config

# The terms that each method trains a backbone on. A method has no network that its terms do not need.
TERMS = {
    "net": ("task",),
    "aux": ("task", "prediction"),
    "pns": ("task", "prediction", "counterfactual"),
    "mrlns": ("task", "prediction", "counterfactual", "constraint"),
}
BACKBONES: dict[str, type[Backbone]] = {"mlp": MLP, "dmd": DMD, "misa": MISA}
BASELINES: dict[str, type[Baseline]] = {
    "tfn": TFN,
    "lmf": LMF,
    "mfn": MFN,
    "graph_mfn": GraphMFN,
    "mfm": MFM,
    "mctn": MCTN,
    "raven": RAVEN,
    "linear": Linear,
}


def network(method: str, config: Config) -> Backbone:
    return (BACKBONES[config.backbone] if method in TERMS else BASELINES[method])(config)
