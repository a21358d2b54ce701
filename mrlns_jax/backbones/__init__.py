"""The disentangling models that MRLNS attaches to."""

from collections.abc import Callable
from typing import Protocol

import flax.linen as nn

from mrlns_jax.backbones.mlp import MLPBackbone
from mrlns_jax.config import Config


class Backbone(Protocol):
    """Makes the networks of a disentangling model, for M modalities and a batch of B."""

    def extractor(self) -> nn.Module:
        """Maps a sequence of M inputs to R_I and R_S, each M×B×d."""

    def predictor(self, outputs: int) -> nn.Module:
        """F_P: maps R_I and R_S to B×outputs."""

    def heads(self, outputs: int) -> nn.Module:
        """One auxiliary head per modality: maps M×…×d to M×…×outputs."""


BACKBONES: dict[str, Callable[[Config], Backbone]] = {"mlp": MLPBackbone}
