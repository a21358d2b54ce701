"""The paper's simple backbone: one shared encoder, a private one per modality, and MLP heads."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fit_jax.frames import Modality, pooled
from fit_jax.nn.layers import MLP
from fit_jax.nn.passes import in_mode
from mrlns_jax.backbones.base import Backbone, Codes, OnePerModality


class MLPBackbone(Backbone):
    """Sequences are averaged. Where the widths differ, each modality is first projected to a common one."""

    hidden: Annotated[tuple[int, ...], "The hidden widths of mlp's networks, and of misa's heads."] = (64, 32)
    code_width: Annotated[int, "The width of each invariant and specific code."] = 16

    def extract(self, inputs: Sequence[Modality], training: bool) -> Codes:
        sizes, vectors = (self.hidden, self.code_width), [pooled(x) for x in inputs]
        if len({x.shape[-1] for x in vectors}) > 1:
            width = (*self.hidden, self.code_width)[0]
            vectors = [nn.Dense(width, name=f"projection_{m}")(x) for m, x in enumerate(vectors)]
        stacked = jnp.stack(vectors)
        return Codes(MLP(*sizes, name="shared")(stacked), OnePerModality(*sizes, name="private")(stacked))

    def predict(self, codes: Codes, outputs: int, training: bool) -> Array:
        return MLP(self.hidden, outputs, name="layers")(jnp.hstack([*codes.invariant, *codes.specific]))


class Encoded(MLPBackbone):
    """Each modality first passes a copy of the user's encoder for it, if any. The complement has its own."""

    def __init__(self, config: Mapping[str, Any], encoders: Sequence[nn.Module | None]) -> None:
        super().__init__(config)
        self._encoders = encoders

    def extract(self, inputs: Sequence[Modality], training: bool) -> Codes:
        features = list(inputs)
        for m, encoder in enumerate(self._encoders):
            if encoder is not None:
                features[m] = in_mode(encoder.copy(name=f"encoder_{m}"), inputs[m], training)
        return super().extract(features, training)
