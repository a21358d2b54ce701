"""The paper's simple backbone: one shared encoder, a private one per modality, and MLP heads."""

from collections.abc import Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from mrlns_jax.config import Config


class _MLP(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y = nn.Dense(self.widths[0])(x.reshape(-1, x.shape[-1]))
        for width in self.widths[1:]:
            y = nn.Dense(width)(nn.relu(y))
        return y.reshape(*x.shape[:-1], -1)


_OnePerModality = nn.vmap(_MLP, variable_axes={"params": 0}, split_rngs={"params": True})


class _Extractor(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, inputs: Sequence[Array]) -> tuple[Array, Array]:
        if len({x.shape[-1] for x in inputs}) > 1:
            inputs = [nn.Dense(self.widths[0], name=f"projection_{m}")(x) for m, x in enumerate(inputs)]
        stacked = jnp.stack(inputs)
        return _MLP(self.widths, name="shared")(stacked), _OnePerModality(self.widths, name="private")(
            stacked
        )


class _Predictor(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, invariant: Array, specific: Array) -> Array:
        return _MLP(self.widths, name="layers")(jnp.concatenate([*invariant, *specific], axis=-1))


@dataclass(frozen=True)
class MLPBackbone:
    """For modalities that are vectors. Where their widths differ, each is first projected to a common one."""

    config: Config

    def extractor(self) -> nn.Module:
        return _Extractor((*self.config.hidden, self.config.code_width))

    def predictor(self, outputs: int) -> nn.Module:
        return _Predictor((*self.config.hidden, outputs))

    def heads(self, outputs: int) -> nn.Module:
        return _OnePerModality((*self.config.hidden, outputs))
