"""A user's own Flax encoders, before the `mlp` backbone."""

import inspect
from collections.abc import Sequence

import flax.linen as nn

from mrlns_jax.backbones.base import Codes
from mrlns_jax.backbones.mlp import MLP
from mrlns_jax.config import Config
from mrlns_jax.frames import Modality


class Encoded(MLP):
    """Each modality passes its own copy of its encoder, if it has one. The complement has copies too."""

    def __init__(self, config: Config, encoders: Sequence[nn.Module | None]) -> None:
        super().__init__(config)
        self._encoders = encoders

    def extract(self, inputs: Sequence[Modality], training: bool) -> Codes:
        features = list(inputs)
        for m, encoder in enumerate(self._encoders):
            if encoder is not None:
                flags = {"training", "train"} & set(inspect.signature(encoder.__call__).parameters)  # type: ignore[operator]
                features[m] = encoder.copy(name=f"encoder_{m}")(inputs[m], **dict.fromkeys(flags, training))
        return super().extract(features, training)
