"""The paper's simple backbone: one shared encoder, a private one per modality, and MLP heads."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from mrlns_jax.backbones.base import Backbone, Codes, OnePerModality, dense_stack
from mrlns_jax.frames import Modality, pooled


class _MLP(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return dense_stack(x, self.widths)


class MLP(Backbone):
    """Sequences are averaged. Where the widths differ, each modality is first projected to a common one."""

    def extract(self, inputs: Sequence[Modality], training: bool) -> Codes:
        widths, vectors = (*self.config.hidden, self.config.code_width), [pooled(x) for x in inputs]
        if len({x.shape[-1] for x in vectors}) > 1:
            vectors = [nn.Dense(widths[0], name=f"projection_{m}")(x) for m, x in enumerate(vectors)]
        stacked = jnp.stack(vectors)
        return Codes(_MLP(widths, name="shared")(stacked), OnePerModality(widths, name="private")(stacked))

    def predict(self, codes: Codes, outputs: int, training: bool) -> Array:
        joined = jnp.concatenate([*codes.invariant, *codes.specific], axis=-1)
        return _MLP((*self.config.hidden, outputs), name="layers")(joined)
