"""BERT as a module to fine-tune, and the parts of it that the sentiment experiment reads."""

import flax.linen as nn
import jax
from jax import Array

from fit_jax.frames import Frames
from fit_jax.nn.bert import FILES, Architecture, Pretrained, encode
from fit_jax.nn.layers import Keys
from sweep_jax.runs import Tree

__all__ = ["FILES", "Architecture", "Bert", "Pretrained", "encode"]


class Bert(nn.Module):
    """`encode` as a module to fine-tune. It starts from the weights of `source`."""

    sizes: Architecture
    source: Pretrained | None = None

    @nn.compact
    def __call__(self, tokens: Frames) -> Frames:
        # A callback keeps the weights out of the compiled program, where they would be constants.
        def pretrained(_: Array) -> Tree:
            return jax.pure_callback(lambda: self.source and self.source.weights, self.sizes.shapes())

        random = Keys()(self.sizes.num_hidden_layers + 1, 3)
        return encode(self.sizes, self.param("weights", pretrained), tokens, random)
