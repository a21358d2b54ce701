"""The Flax layers that both methods use."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from fit_jax.nn.functions import drop
from fit_jax.nn.kernels import convolve

Conv2x2 = functools.partial(nn.Conv, kernel_size=(2, 2), padding="VALID", conv_general_dilated=convolve)


class Keys(nn.Module):
    """Draws an array of random keys in training, when there is a `dropout` key. Otherwise it returns None."""

    @nn.compact
    def __call__(self, *shape: int) -> Any:
        if not self.has_rng("dropout"):
            return None
        key = self.make_rng("dropout")
        return jax.random.split(key, shape) if shape else key


def dropout(x: Array, rate: float) -> Array:
    return drop(x, rate, Keys()()) if rate else x


class MLP(nn.Module):
    """Dense layers, with a ReLU and dropout after each hidden one. Further arguments go to every `layer`."""

    hidden: tuple[int, ...]
    outputs: int
    rate: float = 0.0
    layer: Callable[..., Any] = nn.Dense

    @nn.compact
    def __call__(self, x: Array, *arguments: Any) -> Array:
        y = x.reshape(-1, x.shape[-1])
        for depth, width in enumerate(self.hidden):
            y = dropout(nn.relu(self.layer(width, name=f"hidden_{depth}")(y, *arguments)), self.rate)
        return self.layer(self.outputs, name="output")(y, *arguments).reshape(*x.shape[:-1], -1)
