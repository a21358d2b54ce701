"""The methods, backbones and baselines, by name."""

import copy
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from fit_jax.settings import declared
from mrlns_jax.backbones.base import Backbone, Config
from mrlns_jax.backbones.dmd import DMD
from mrlns_jax.backbones.misa import MISA
from mrlns_jax.backbones.mlp import MLPBackbone
from mrlns_jax.baselines.base import Baseline
from mrlns_jax.baselines.graph_mfn import GraphMFN
from mrlns_jax.baselines.lmf import LMF
from mrlns_jax.baselines.mctn import MCTN
from mrlns_jax.baselines.mfm import MFM
from mrlns_jax.baselines.mfn import MFN
from mrlns_jax.baselines.mult import MulT
from mrlns_jax.baselines.raven import RAVEN
from mrlns_jax.baselines.self_mm import SelfMM
from mrlns_jax.baselines.tfn import TFN
from mrlns_jax.target import Target
from mrlns_jax.terms.base import Term
from mrlns_jax.terms.paper import ConstraintTerm, CounterfactualTerm, PredictionTerm
from mrlns_jax.training.model import Attached, Network

# The terms that each method adds to a backbone's own loss.
METHODS: dict[str, tuple[type[Term], ...]] = {
    "net": (),
    "aux": (PredictionTerm,),
    "pns": (PredictionTerm, CounterfactualTerm),
    "mrlns": (PredictionTerm, CounterfactualTerm, ConstraintTerm),
}
BACKBONES: dict[str, type[Backbone]] = {"mlp": MLPBackbone, "dmd": DMD, "misa": MISA}
BASELINES: dict[str, type[Baseline]] = {
    "tfn": TFN,
    "lmf": LMF,
    "mfn": MFN,
    "graph_mfn": GraphMFN,
    "mfm": MFM,
    "mctn": MCTN,
    "raven": RAVEN,
    "mult": MulT,
    "self_mm": SelfMM,
}


def network(
    method: str,
    config: Mapping[str, Any],
    target: Target,
    backbone: Backbone | None = None,
    text_encoder: nn.Module | None = None,
) -> Network:
    """Builds a method or a baseline. `config` may hold any settings, and a `recipe` to replace the model's.

    A user's own `backbone` replaces the one that `config` names, and a copy of it gets the settings.
    """
    if method in BASELINES:
        baseline = BASELINES[method](config)
        baseline.tunes_text = text_encoder is not None
        return Network(config, target, baseline, text_encoder)
    name = config.get("backbone", Attached.backbone)
    if backbone is not None:
        model = copy.copy(backbone)
        if isinstance(model.config, Config):
            Backbone.__init__(model, {**model.config, **config})
    elif name in BACKBONES:
        model = BACKBONES[name](config)
    else:
        raise ValueError(f"backbone must be one of {', '.join(BACKBONES)}, not {name!r}.")
    if isinstance(model.config, Config):
        defaults = {n: s.default for owner in setting_owners("mrlns") for n, s in declared(owner).items()}
        model.config = Config(defaults | model.config)
    terms = [term(config, target) for term in METHODS[method]]
    return Attached(config, target, model, text_encoder, terms=terms, own=backbone is not None)


def setting_owners(method: str) -> list[type]:
    """Returns every class whose declared settings may apply to the method, under some backbone."""
    if method in BASELINES:
        return [Network, BASELINES[method]]
    return [Attached, *BACKBONES.values(), *METHODS[method]]
