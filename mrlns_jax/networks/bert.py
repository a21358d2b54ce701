"""BERT as a module to fine-tune, and the batches that keep its cost down."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from fit_jax.frames import Frames
from fit_jax.nn.bert import Architecture, Pretrained, apply_layers, embed
from fit_jax.nn.layers import Keys
from sweep_jax.runs import Batches, Tree


def _buckets(lengths: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Sorts the positions by length, and cuts them into one bucket for each place in a batch."""
    return np.array_split(np.argsort(lengths, kind="stable"), min(batch_size, len(lengths)))


def bucketed_batches(rows: np.ndarray, lengths: np.ndarray, batch_size: int, seed: int) -> Batches:
    """Visits all of `rows` each epoch. Every batch takes one row, at random, from each bucket of lengths.

    So all batches hold about the same number of tokens, and share one compiled program with little padding.
    Unlike a batch of equal lengths, each is also a fair sample of the data.
    """
    buckets = [rows[places] for places in _buckets(lengths[rows], batch_size)]

    def batches(epoch: int) -> np.ndarray:
        rng = np.random.default_rng([seed, epoch])
        return np.stack([np.resize(rng.permutation(bucket), len(buckets[0])) for bucket in buckets], axis=1)

    return batches


def most_tokens(lengths: Sequence[int], batch_size: int) -> int:
    """Returns the most tokens that one of the `bucketed_batches` of rows with these lengths can hold."""
    known = np.array(lengths)
    return int(sum(known[places].max() for places in _buckets(known, batch_size)))


class Bert(nn.Module):
    """The part of BERT that is fine-tuned.

    Attributes:
        sizes: The architecture of the whole BERT.
        source: The pretrained weights that training starts from.
        layers: How many of the top layers it holds. Its input is then the output of the frozen layers below
            them. With None, it holds every layer and the embeddings, and its input is token numbers.
        skips_padding: Whether its output for the padding is zero, and so need not be computed.
        training_lengths: The token counts of the training rows, if it trains on their `bucketed_batches`.
    """

    sizes: Architecture
    source: Pretrained | None = None
    layers: int | None = None
    skips_padding: bool = False
    training_lengths: tuple[int, ...] = ()

    @nn.compact
    def __call__(self, text: Frames) -> Frames:
        weights = self.param("weights", self._pretrained)
        keys = Keys()((self.layers or self.sizes.num_hidden_layers) + 1, 3)
        if self.layers is None:
            text = embed(self.sizes, weights, text, None if keys is None else keys[0, 0])
        packs = keys is not None and self.training_lengths
        return apply_layers(
            self.sizes,
            weights["layers"],
            text,
            None if keys is None else keys[1:],
            skip_padding=self.skips_padding,
            capacity=most_tokens(self.training_lengths, len(text.lengths)) if packs else None,
        )

    @nn.nowrap
    def _pretrained(self, key: Array) -> Tree:
        """A callback keeps the weights out of the compiled program, where they would be constants."""
        source, layers = self.source, self.layers

        def tuned(weights: Tree) -> Tree:
            return {"layers": jax.tree.map(lambda x: x[-layers:], weights["layers"])} if layers else weights

        shapes = jax.eval_shape(tuned, self.sizes.shapes())
        return jax.pure_callback(lambda: source and tuned(source.weights), shapes)
